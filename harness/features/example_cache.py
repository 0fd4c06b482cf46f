"""Features cached per example, so that a run resumes and data sets that overlap share them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.utils.cache import Checkpoint, cache_dir, digest
from harness.utils.files import locked
from harness.utils.mapped import allocate
from harness.utils.progress import track

CHUNK = 500  # examples in a file: the most that a killed run loses

Embed = Callable[[Tensor], Tensor]
Models = Callable[[], Sequence[Embed]]  # loads one on each device


def features_by_example(
    train: Tensor, test: Tensor, models: Models, identity: str, pinned: bool
) -> tuple[Tensor, Tensor]:
    """Return both splits' features, embedding only the examples that are new to this step."""
    folder = cache_dir() / "embedded" / identity
    with locked(folder.with_suffix(".lock")):
        features = _features([train, test], models, folder, pinned)
    return features[: len(train)], features[len(train) :]


def _features(splits: Sequence[Tensor], models: Models, folder: Path, pinned: bool) -> Tensor:
    examples = [example for x in splits for example in x.numpy()]
    features: Tensor | None = None
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # hashing releases the GIL
        missing: dict[bytes, list[int]] = defaultdict(list)  # the rows of each distinct example
        chunks = [examples[start : start + CHUNK] for start in range(0, len(examples), CHUNK)]
        for row, key in enumerate(chain.from_iterable(pool.map(_keys, chunks))):
            missing[key].append(row)

        def take(chunk: dict[str, Tensor]) -> None:
            nonlocal features
            if features is None:
                features = allocate((len(examples), chunk["features"].shape[1]), torch.float32)
            keys = enumerate(map(bytes, chunk["keys"].numpy()))
            if pairs := [(row, place) for place, key in keys for row in missing.pop(key, ())]:
                rows, places = torch.tensor(pairs).T
                features[rows] = chunk["features"][places]

        for path in sorted(folder.glob("*.safetensors")):
            if stored := Checkpoint(path).load():
                take(stored)

        def embed_cached(embed: Embed, keys: list[bytes]) -> dict[str, Tensor]:
            block = torch.from_numpy(np.stack([examples[missing[key][0]] for key in keys]))
            names = torch.tensor(list(map(list, keys)), dtype=torch.uint8)
            chunk = {"keys": names, "features": embed(block.pin_memory() if pinned else block)}
            return Checkpoint(folder / f"{digest(names)}.safetensors").save(chunk)

        rest, embeds = list(missing), models() if missing else [torch.clone]
        batches = [rest[start : start + CHUNK] for start in range(0, len(rest), CHUNK)]
        with ThreadPoolExecutor(len(embeds)) as others:
            for start in track(range(0, len(batches), len(embeds)), "features"):
                first, *more = zip(embeds, batches[start:], strict=False)
                running = [others.submit(embed_cached, *each) for each in more]
                take(embed_cached(*first))  # in this thread, which Ctrl-C can stop
                for future in running:
                    take(future.result())
    assert features is not None
    return features


def _keys(examples: Sequence[NDArray[Any]]) -> list[bytes]:
    return [bytes.fromhex(digest(torch.from_numpy(example))) for example in examples]
