"""Features of texts: weighted counts of words, or a pretrained model's sentence embeddings."""

from pathlib import Path

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from harness.data.hub_files import HubModel, HubName, hub_title
from harness.data.texts import decode_texts
from harness.errors import InputError, first_line
from harness.features.example_cache import Embed
from harness.features.pretrained import FromHub
from harness.features.step import Step
from harness.utils.hardware import in_batches
from harness.utils.memory import require_memory

BATCH = 32  # texts
# Its pooling, any dense layers after that, and how many tokens it reads.
SENTENCE_FILES = (
    "modules.json",
    "*_config.json",
    "config_*.json",
    "*/config.json",
    "*/*.safetensors",
)


class Tfidf(Step, kind="tfidf"):
    """Counts of the commonest words and phrases, weighted by their rarity, at unit length."""

    reads_text = True

    terms: PositiveInt = 2000
    """The size of the vocabulary: so many of the commonest words and phrases are kept."""
    ngrams: int = Field(1, ge=1, le=5)
    """The number of words in the longest phrase."""

    def describe(self) -> str:
        phrases = f" and phrases of up to {self.ngrams} words" if self.ngrams > 1 else ""
        return f"tf-idf of {self.terms:,} words{phrases}"

    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        from sklearn.feature_extraction.text import TfidfVectorizer

        require_memory(4 * self.terms * (len(train) + len(test)), "tfidf", "Lower its 'terms'.")
        counter = TfidfVectorizer(
            max_features=self.terms,
            ngram_range=(1, self.ngrams),
            sublinear_tf=True,
            dtype=np.float32,
        )
        try:
            fitted = counter.fit_transform(decode_texts(train))
        except ValueError as error:
            raise InputError("no training text has a word of two or more letters.") from error
        others = counter.transform(decode_texts(test))
        return torch.from_numpy(fitted.toarray()), torch.from_numpy(others.toarray())


class SentenceEmbedding(FromHub, kind="sentence_embedding"):
    """The output of a Sentence Transformers model, from the hub or a local folder."""

    reads_text = True

    model: HubName = "sentence-transformers/all-MiniLM-L6-v2"
    """The Sentence Transformers model: its name on the hub, or a folder beside the suite."""

    @property
    def source(self) -> HubModel:
        return HubModel(self.model, self.revision, SENTENCE_FILES)

    def model_files(self) -> list[Path]:
        return HubModel(self.folder, None, SENTENCE_FILES).files()

    def describe(self) -> str:
        return self._described(hub_title(self.model))

    def load(self, device: torch.device, dtype: torch.dtype) -> Embed:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError as error:
            raise InputError("it needs a library: pip install sentence-transformers.") from error
        try:
            network = SentenceTransformer(str(self.folder), device=str(device)).to(dtype)
        except Exception as error:  # each architecture raises its own type
            cause = f"{self.describe()} is no Sentence Transformers model ({first_line(error)})."
            raise InputError(cause, "model") from error

        def embed(texts: Tensor) -> Tensor:
            size = min(len(texts), BATCH)
            options = {"batch_size": size, "convert_to_tensor": True, "show_progress_bar": False}
            return torch.as_tensor(network.encode(decode_texts(texts), **options)).float().cpu()

        return lambda texts: torch.cat(in_batches(embed, texts, len(texts)))
