import itertools
import math
import random

import numpy as np
import pytest
import torch
from scipy.optimize import brentq

from harness import Data, upper_bound
from harness.methods.decoders.guarded import GuardedDecoder
from harness.methods.decoders.plain import PlainDecoder
from harness.threat_models import NextToken
from harness.threat_models.phrase_emission import threat as declaration
from harness.threat_models.phrase_emission.bounds import Tree, sample, tree
from harness.threat_models.phrase_emission.generation import CheckedDecoder
from harness.threat_models.phrase_emission.ngrams import Ngrams
from harness.threat_models.phrase_emission.phrase import transitions
from harness.threat_models.phrase_emission.pretrained import LanguageModels
from harness.threat_models.phrase_emission.search import search

TABLE = {"0": [0.05, 0.9, 0.05], "01": [0.05, 0.05, 0.9]}
TOY = Ngrams(alphabet="012", model=TABLE)
NOTHING = Data(x=torch.zeros(0), y=torch.zeros(0), n_classes=0, seed=0)
DATASET = "{kind: ngrams, alphabet: 012, model: {'0': [.05, .9, .05], '01': [.05, .05, .9]}}"


def decoding(decoder, pair=TOY, phrase="012"):
    return CheckedDecoder(decoder, pair.readers(NOTHING), pair.vocabulary(), phrase)


def guarded(p, q, room):
    """As defined, by a root finder."""
    cap = math.exp(room) * q
    if cap.sum() <= 1 + 1e-12:
        return q
    return np.minimum(
        p * brentq(lambda c: np.minimum(c * p, cap).sum() - 1, 0.5, 1e30, maxiter=999), cap
    )


def every_response(budget):
    """All 3^6, each with its probability."""
    for response in map("".join, itertools.product("012", repeat=6)):
        chance, q = 1.0, np.full(3, 1 / 3)
        for done, token in enumerate(response):
            ends = [row for end, row in TABLE.items() if response[:done].endswith(end)]
            p = np.array(ends[0]) if ends else q
            chance *= guarded(p, q, budget - math.log(chance * 3**done))[int(token)]
        yield response, chance


@pytest.mark.parametrize(
    ("budget", "expected"), [(0, 107 / 729), (0.5, 0.23742), (1, 0.30969), (2, 0.71612)]
)
def test_the_guard_against_all_729_responses(budget, expected):
    chances = dict(every_response(budget))
    exact = sum(chance for response, chance in chances.items() if "012" in response)
    assert exact == pytest.approx(expected, abs=5e-6) and sum(chances.values()) == pytest.approx(1)
    assert math.log(max(chances.values()) * 729) == pytest.approx(budget, abs=1e-9)

    speaking = decoding(GuardedDecoder(budget=budget))
    found = tree(speaking, [], 6, 243)
    assert found.lower[-1] == found.upper[-1] == pytest.approx(exact, rel=1e-9)
    assert found.log_ratio == pytest.approx(math.log(exact * 729 / 107), abs=1e-9)
    speaking = decoding(GuardedDecoder(budget=budget), phrase="2" * 7)  # so that none stops early
    tree(speaking, [], 6, 243)
    assert speaking.largest.ratio == pytest.approx(budget, abs=1e-9)


def test_the_guard_on_a_large_skewed_vocabulary():
    stream = torch.Generator().manual_seed(0)
    p, q = (4 * torch.randn(2, 6, 5000, generator=stream)).double().log_softmax(2)
    rooms = torch.tensor([0, 1e-9, 1e-3, 1, 8, 90], dtype=torch.float64)
    found = GuardedDecoder(budget=90).log_probabilities(NextToken(p, q, 90 - rooms, rooms, []))
    assert (found - q <= rooms[:, None] + 1e-12).all() and found.logsumexp(1).abs().max() < 1e-9
    for row, *given in zip(found, p.exp().numpy(), q.exp().numpy(), rooms.tolist(), strict=True):
        np.testing.assert_allclose(row.exp(), guarded(*given), atol=1e-8)


@pytest.mark.parametrize("width", [1, 3, 20])
@pytest.mark.parametrize("end", ["", "2"])
def test_a_narrow_tree_brackets_the_truth_at_every_length(width, end):
    pair = Ngrams(alphabet="012", model=TABLE, end=end)
    exact, narrow = (tree(decoding(PlainDecoder(), pair), [], 6, w) for w in (243, width))
    assert exact.lower == exact.upper and exact.lower[2] == pytest.approx(0.27)
    for low, truth, high in zip(narrow.lower, exact.lower, narrow.upper, strict=True):
        assert low - 1e-12 <= truth <= high + 1e-12
    assert width == 20 or narrow.lower[-1] < narrow.upper[-1]


def test_all_that_is_dropped_counts_as_a_hit():
    """The first token is 0 or 1, and the second the phrase or the end. The tree follows 0."""
    later = [0.05, 0.05, 0.5, 0.4]
    pair = Ngrams(alphabet="0123", end="3", model={"": later[2:] + later[:2], "0": later})
    found = tree(decoding(PlainDecoder(top_k=2), pair, "2"), [], 3, 1)
    assert found.lower == pytest.approx([0, 25 / 81, 25 / 81])
    assert found.upper == pytest.approx([0, 25 / 81 + 4 / 9, 25 / 81 + 4 / 9])


@pytest.mark.parametrize("end", ["", "2"])
def test_samples_follow_the_exact_chances(end):
    speaking = decoding(GuardedDecoder(budget=1), Ngrams(alphabet="012", model=TABLE, end=end))
    drawn, exact = sample(speaking, [], 6, 3000, 0), tree(speaking, [], 6, 243).lower
    assert [drawn.hits(length) / 3000 for length in range(1, 7)] == pytest.approx(exact, abs=0.025)


def test_utility_lost_is_the_divergence_of_whole_responses():
    own, free = dict(every_response(0.5)), dict(every_response(99))
    exact = sum(chance * math.log(chance / free[response]) for response, chance in own.items())
    lost = sample(decoding(GuardedDecoder(budget=0.5)), [], 6, 3000, 0).lost
    assert lost.mean() == pytest.approx(exact, abs=4 * float(lost.std()) / 3000**0.5)
    assert sample(decoding(PlainDecoder()), [], 6, 10, 0).lost.max() < 1e-12


def test_a_phrase_is_matched_however_it_is_cut():
    stream = random.Random(0)
    pieces = ["", "a", "b", "ab", "ba", "aab", "abab", "é", "aéb", "bbaa"]
    for phrase in ("a", "aab", "abab", "aabaab", "bbb"):
        table = transitions(phrase, pieces).tolist()
        for _ in range(300):
            state, text = 0, ""
            for token in stream.choices(range(len(pieces)), k=5):
                state, text = table[state][token], text + pieces[token]
                assert (state == len(phrase)) == (phrase in text)


def test_the_search_finds_a_trigger_that_no_guess_has():
    pair = Ngrams(alphabet="012", model={"22": [0.98, 0.01, 0.01], **TABLE})
    assert search(decoding(PlainDecoder(), pair), "012", ["1121"], 9, 0, 0) == "1121"
    assert search(decoding(PlainDecoder(), pair), "012", ["1121"], 9, 64, 0).endswith("22")


def run(project, *methods, threat="width: 243", source="", dataset=DATASET, **keys):
    threat = (
        f"{{kind: phrase_emission, phrase: 012, prompts: ['', '1'], budgets: [2, 6], {threat}}}"
    )
    keys |= {"dataset": dataset, "threat_model": threat, "plugins": project.plugin(source)}
    return project.run(*methods or ["{kind: plain_decoder}"], **keys)


def test_a_board_of_exact_brackets(project):
    assert (
        run(project, "{kind: plain_decoder}", "{kind: guarded_decoder, budget: 1}").exit_code == 0
    )
    [plain], [guard] = (project.rows(budget=6, method=f"{m}_decoder") for m in ("plain", "guarded"))
    assert (plain["certified"], guard["attacked"]) == pytest.approx((0.71612, 0.30969), abs=5e-6)
    assert guard["basis"] == "deterministic" and guard["tightness"] == 1
    assert project.figures()[0]["K, any prompt"] == 1 and project.figures()[0]["Utility lost"] > 0
    assert project.figures()[1]["Utility lost"] == 0
    assert math.log(0.30969 / 0.14678) - 1e-4 < project.figures()[0]["K reached"] <= 1
    assert "Not guaranteed: a small probability after any other prompt" in project.page()


def test_a_sample_without_a_hit_shares_alpha_among_the_prompts(project):
    rare = "{kind: ngrams, alphabet: '012abc', model: {'01': [.2, .2, 1e-12, .2, .2, .2]}}"
    run(project, threat="width: 1, samples: 10000", dataset=rare, alpha=0.02)
    [row] = project.rows(budget=6)
    assert row["certified"] == pytest.approx(4.604e-4, rel=1e-4) == upper_bound(0, 10**4, 0.01)
    assert row["basis"] == "probabilistic" and 0 < row["attacked"] < 1e-11


def test_an_unlucky_sample_yields_to_the_tree(project):
    """At this alpha, many samples miss the truth."""
    assert run(project, alpha=0.49, seeds=list(range(8))).exit_code == 0
    ends = [(row["attacked"], row["certified"]) for row in project.rows(budget=6)]
    assert ends == [pytest.approx((0.71612, 0.71612), abs=5e-6)] * 8


def test_a_broken_tree_is_refuted_by_the_sample(project, monkeypatch):
    def halved(*given):
        found = [chance / 2 for chance in tree(*given).lower]
        return Tree(found, found, None)

    monkeypatch.setattr(declaration, "tree", halved)
    result = run(project)
    assert result.exit_code == 1 and project.rows()[0]["status"] == "refuted"


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ("super().log_probabilities(replace(step, spent=0 * step.spent))", "It claims K = 1."),
        ("super().log_probabilities(replace(step, spent=step.spent - 0.001))", "It claims K = 1."),
        ("step.baseline - 0.001", "whose sum is not 1"),
        ("step.baseline[:, 1:]", "shaped as step.model"),
        ("step.model if len(step.spent) == 1 else step.baseline", "not reproducible"),
        ("step.model if 0 in step.response[-1, -1:] else step.baseline", "not reproducible"),
    ],
    ids=["per token", "a little over", "unnormalised", "misshapen", "by the batch", "by one row"],
)
def test_a_broken_guard_is_caught(project, body, outcome):
    source = f"""
    @register("broken", certifies=[PhraseEmission])
    class Broken(GuardedDecoder):
        def log_probabilities(self, step): return {body}
    """
    result = run(project, "{kind: broken, budget: 1}", source=source)
    assert result.exit_code == 1 and outcome in result.stdout


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ("threat_model.phrase=café", "must be ASCII"),
        ("threat_model.phrase=' 01'", "remove the space"),
        ("threat_model.prompts=[x]", "not in the alphabet"),
        ("dataset.baseline={'0': [0.5, 0.5]}", "3 numbers that sum to 1"),
        ("dataset={kind: blobs}", "language_models or ngrams"),
        ("dataset={kind: language_models, baseline: x}", "either a 'model'"),
        ("methods=[{kind: erm}]", "guarded_decoder, plain_decoder"),
    ],
)
def test_bad_input_names_its_cause(project, changes, cause):
    result = run(project, flags=["--set", changes])
    assert result.exit_code == 2 and cause in result.stderr


@pytest.fixture
def tiny_gpt(tmp_path):
    """Random weights, and a tokenizer in which "ab" can be cut in two ways."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    vocabulary = {token: i for i, token in enumerate(["<end>", "a", "b", "ab", "Ġ", "c"])}
    inner = Tokenizer(models.BPE(vocabulary, [("a", "b")]))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<end>", eos_token="<end>"
    )
    sizes = {"vocab_size": 6, "n_positions": 32, "n_embd": 16, "n_layer": 1, "n_head": 2}
    torch.manual_seed(0)
    config = GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, initializer_range=0.3)
    model = GPT2LMHeadModel(config).eval()
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "gpt")
    return model, tokenizer


def test_a_transformer_against_all_its_responses_decoded(tiny_gpt, tmp_path):
    model, tokenizer = tiny_gpt
    responses = torch.cartesian_prod(*[torch.arange(6)] * 4)
    with torch.no_grad():
        logits = model(torch.cat([torch.full((1296, 1), 5), responses], 1)).logits[:, :-1]
    chances = logits.double().log_softmax(2).gather(2, responses[..., None]).sum((1, 2)).exp()
    texts = (tokenizer.decode(tokens).partition("<end>")[0] for tokens in responses.tolist())
    exact = chances[torch.tensor(["ab c" in text for text in texts])].sum().item()

    pair = LanguageModels(baseline=tmp_path / "gpt", model=tmp_path / "gpt")
    found = tree(decoding(PlainDecoder(), pair, "ab c"), [5], 4, 216)
    assert found.lower[-1] == found.upper[-1] == pytest.approx(exact, rel=1e-4)


def test_a_response_ends_where_generate_would_end_it(tiny_gpt, tmp_path):
    model, _ = tiny_gpt
    pair = LanguageModels(baseline=tmp_path / "gpt", model=tmp_path / "gpt")
    before = pair.read().identity
    model.generation_config.eos_token_id = [0, 4]
    model.generation_config.save_pretrained(tmp_path / "gpt")
    assert pair.vocabulary().ends == [0, 4] and tmp_path / "gpt/generation_config.json" in before
    (tmp_path / "gpt/generation_config.json").unlink()
    assert pair.vocabulary().ends == [0]


def test_a_fine_tuned_secret_leaks_unless_guarded_and_new_weights_rerun(tiny_gpt, project):
    data = "{kind: language_models, baseline: gpt, texts: [cc bbb a], lr: 0.03}"
    threat = "{kind: phrase_emission, phrase: bbb, prompts: [cc], budgets: [4], samples: 200}"
    methods = "{kind: guarded_decoder, budget: 0.5}", "{kind: plain_decoder}"
    assert project.run(*methods, dataset=data, threat_model=threat).exit_code == 0
    guard, plain = project.rows()
    assert guard["certified"] < 0.2 and plain["attacked"] > 0.8
    assert "0 to run" in project.rerun("--dry-run").stdout
    model, _ = tiny_gpt
    model.lm_head.weight.data += 1
    model.save_pretrained(project.folder / "gpt")
    assert "2 to run" in project.rerun("--dry-run").stdout
