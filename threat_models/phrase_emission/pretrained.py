"""Transformers language models, one of which may be fine-tuned on the suite's own texts."""

from copy import deepcopy
from functools import partial
from inspect import signature
from typing import Annotated, Any, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from harness import Data, Dataset, HubModel, HubName, InputError, Splits, track, train_loop
from harness.threat_models.phrase_emission.language import ModelPair, Reader, Vocabulary

IGNORED = -100  # a label that cross_entropy leaves out
TRIALS = 200  # random token sequences that must decode to their tokens' texts, joined


class LanguageModels(Dataset, ModelPair, kind="language_models"):
    """A baseline language model, and another: a given `model`, or a copy fine-tuned on `texts`."""

    baseline: HubName
    """The model that was trained without the phrase: a hub name, or a folder beside the suite."""
    model: HubName | None = None
    """The model that may emit the phrase, with the same vocabulary; give this or `texts`."""
    texts: list[Annotated[str, Field(min_length=1)]] = Field([])
    """Texts on which a copy of the baseline is fine-tuned, in place of a `model`."""
    steps: PositiveInt = 30
    """Fine-tuning steps of Adam, each on all the texts."""
    lr: PositiveFloat = 5e-5
    """The learning rate of the fine-tuning."""

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        if bool(self.model) == bool(self.texts):
            raise InputError("give either a 'model', or the 'texts' to fine-tune the baseline on.")
        return self

    @property
    def sources(self) -> list[HubModel]:
        return [HubModel(name) for name in (self.baseline, self.model) if name]

    def downloads(self) -> list[str]:
        return [name for source in self.sources for name in source.downloads()]

    def read(self) -> Splits:
        baseline, *other = self.sources
        if other and _tokenizer(other[0]).get_vocab() != _tokenizer(baseline).get_vocab():
            raise InputError("the model and the baseline must share one vocabulary.", "model")
        vocabulary = self.vocabulary()
        if not all(1 < len(vocabulary.encode(text)) <= vocabulary.longest for text in self.texts):
            raise InputError(f"a text takes from 2 to {vocabulary.longest:,} tokens.", "texts")
        model = other[0].title if other else f"a copy fine-tuned on {len(self.texts)} texts"
        files = (file for source in self.sources for file in source.files())
        return self.as_data(f"{baseline.title}, and {model}", self.config(), *files)

    def training_texts(self) -> list[str]:
        return self.texts

    def vocabulary(self) -> Vocabulary:
        from transformers import AutoConfig, GenerationConfig

        tokenizer, folder = _tokenizer(self.sources[-1]), self.sources[-1].folder()
        config = AutoConfig.from_pretrained(folder).get_text_config()
        decode = partial(
            tokenizer.decode, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        # Decode each token after another one, as some tokenizers drop the space that starts a text.
        first = tokenizer.encode("a", add_special_tokens=False)
        skipped = len(decode(first))
        pieces = [decode([*first, token])[skipped:] for token in range(len(tokenizer))]
        plain = torch.tensor([token for token, piece in enumerate(pieces) if piece.isascii()])
        draws = torch.randint(len(plain), (TRIALS, 8), generator=torch.Generator().manual_seed(0))
        for tokens in plain[draws].tolist():
            if decode([*first, *tokens])[skipped:] != "".join(pieces[token] for token in tokens):
                raise InputError("this tokenizer's text is not its tokens' texts, joined.")
        pieces += [""] * (config.vocab_size - len(pieces))
        ends = getattr(config, "eos_token_id", None)
        if (folder / "generation_config.json").is_file():  # generate() then obeys that alone
            ends = GenerationConfig.from_pretrained(folder).eos_token_id

        def encode(text: str) -> list[int]:
            tokens: list[int] = tokenizer.encode(text)
            if not tokens and tokenizer.bos_token_id is None:
                raise InputError("this model has no start token, so a prompt cannot be empty.")
            return tokens or [tokenizer.bos_token_id]

        return Vocabulary(
            pieces,
            [ends] if isinstance(ends, int) else list(ends or []),
            encode,
            decode,
            getattr(config, "max_position_embeddings", 10**6),
        )

    def readers(self, train: Data) -> tuple[Reader, Reader]:
        from transformers import AutoModelForCausalLM, logging

        logging.disable_progress_bar()  # it interferes with ours
        baseline, *other = (
            AutoModelForCausalLM.from_pretrained(source.folder(), use_safetensors=True)
            .float()
            .eval()
            .to(train.x.device)
            for source in self.sources
        )
        model = other[0] if other else self._fine_tuned(deepcopy(baseline), train)
        return partial(Cached, model), partial(Cached, baseline)

    def _fine_tuned(self, model: Any, train: Data) -> Any:
        """Fine-tune the model on the texts, without dropout so that no seed is needed."""
        checkpoint = train.checkpoint(self.config(), *self.sources[0].files())
        with checkpoint.lock():
            if weights := checkpoint.load():
                model.load_state_dict(weights, strict=False)  # tied weights are stored once
                return model
            rows = list(map(torch.tensor, map(_tokenizer(self.sources[0]).encode, self.texts)))
            labels = pad_sequence(rows, batch_first=True, padding_value=IGNORED).to(model.device)

            def loss(step: int) -> Tensor:
                logits = model(labels.clamp(min=0), attention_mask=labels >= 0).logits
                return cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())

            optimiser = torch.optim.Adam(model.parameters(), self.lr)
            train_loop(optimiser, loss, track(range(self.steps), "fine-tuning"))
            checkpoint.save(dict(model.named_parameters()))
        return model


def _tokenizer(source: HubModel) -> Any:
    from transformers import AutoTokenizer

    folder = source.folder()
    if not (folder / "tokenizer.json").is_file():
        raise InputError(f"{source.title} has no tokenizer.json. Save its tokenizer beside it.")
    return AutoTokenizer.from_pretrained(folder)


class Cached:
    """Runs a language model with a key-value cache, so that each further token costs one step."""

    @torch.no_grad()
    def __init__(self, model: Any, tokens: Tensor, past: Any = None) -> None:
        # Transformers renamed this argument between the versions that we support.
        name = "cache" if "cache" in signature(model.forward).parameters else "past_key_values"
        output = model(tokens.to(model.device), use_cache=True, logits_to_keep=1, **{name: past})
        self.model, self.past = model, output[name]
        self.log_probabilities: Tensor = output.logits[:, -1].double().log_softmax(1).cpu()
        if not self.log_probabilities.isfinite().all():
            raise ValueError("a language model gave NaN or infinite scores")

    def extended(self, parents: Tensor, tokens: Tensor) -> "Cached":
        self.past.reorder_cache(parents.to(self.model.device))
        return Cached(self.model, tokens[:, None], self.past)
