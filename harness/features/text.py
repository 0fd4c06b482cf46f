"""Features of texts: weighted counts of words, or a pretrained model's sentence embeddings."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from harness.data.hub_files import HubModel, HubName, hub_title
from harness.data.texts import decode_texts
from harness.errors import InputError, first_line
from harness.features.example_cache import features_by_example
from harness.features.pretrained import FromHub
from harness.features.step import Step
from harness.utils.cache import digest, digest_files
from harness.utils.memory import require_memory
from harness.utils.progress import console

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

    def identity(self) -> str:
        files = HubModel(self.folder, None, SENTENCE_FILES).files()
        return digest(digest_files([*files, Path(__file__)]), *self._unusual_precision())

    def describe(self) -> str:
        return " in ".join([hub_title(self.model), *self._unusual_precision()])

    def apply(self, train: Tensor, test: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        @cache
        def encoder() -> Any:  # loaded only if some text is not cached
            try:
                from sentence_transformers import SentenceTransformer
            except ImportError as error:
                raise InputError(
                    "it needs a library: pip install 'threat-harness[text]'."
                ) from error
            console.print(f"Extracting features with {self.describe()}; this can be resumed")
            try:
                network = SentenceTransformer(str(self.folder), device=str(device))
            except Exception as error:  # each architecture raises its own type
                cause = (
                    f"{self.describe()} is no Sentence Transformers model ({first_line(error)})."
                )
                raise InputError(cause, "model") from error
            return network.to(self.dtype)

        def embed(texts: Tensor) -> Tensor:
            features = encoder().encode(
                decode_texts(texts), convert_to_tensor=True, show_progress_bar=False
            )
            return torch.as_tensor(features).float().cpu()

        return features_by_example(train, test, embed, self.identity(), pinned=False)
