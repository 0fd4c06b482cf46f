"""Stored CIFAR-10 features, and a stopwatch."""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from harness import Data, Inputs, Method, Model
from harness.data import Splits
from harness.data.arrays import Arrays
from harness.data.dataset import in_data_dir
from harness.features.linear import Normalize
from harness.threat_models import LabelFlips

T = TypeVar("T")

THREAT = LabelFlips(budgets=[0])


@dataclass(frozen=True)
class Setting:
    data: Splits
    train: Tensor
    test: Tensor

    def fit(self, method: Method, n: int | None = None) -> Model:
        """Fits on the first n training examples, without using the cache."""
        x, n_classes = self.train[:n], len(self.data.class_names)
        prepared = method.seeded_prepare(Inputs(x=x, n_classes=n_classes, seed=0))
        y = self.data.train.y[:n].to(x.device)
        return method.seeded_fit(Data(x=x, y=y, n_classes=n_classes, seed=0, prepared=prepared))


def load(description: str) -> Setting:
    options = feature_options(description)
    data = Arrays(path=Path(options.features)).load()
    features = Normalize().apply(data.train.x, data.test.x, options.device)
    train, test = (x.to(options.device) for x in features)
    print(f"{len(train):,} x {train.shape[1]} training and {len(test):,} test features")
    print(f"{options.device}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    return Setting(data, train, test)


def feature_options(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    default = in_data_dir(Path("cifar10_dinov2s_112.npz"))
    parser.add_argument(
        "features", nargs="?", default=default, help="an .npz file, as for `arrays`"
    )
    parser.add_argument("--device", default="cpu", type=torch.device)
    return parser.parse_args()


def timed(work: Callable[..., T], *arguments: object) -> tuple[float, T]:
    started = time.perf_counter()
    result = work(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started, result
