"""Gaussian smoothing against the Adversarial Robustness Toolbox's, on one trained network.

Needs the extra `benchmark`. The network, the examples, the radii, n and alpha are those of the
suite's first row. No count comes from a cache, each side has its own noise, and there is no audit.
"""

import argparse
import resource
from dataclasses import replace

import numpy as np
import torch
from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing
from common import timed
from numpy.typing import NDArray
from torch import Tensor

from harness import Certificate, Data
from harness.contracts.trial import Trial
from harness.data import as_float
from harness.methods.gaussian.gaussian_smoothing import GaussianSmoothing
from harness.suite.file import SuiteFile, find_suite
from harness.suite.plan import Plan, make_plan
from harness.utils.cache import seed_from

BATCH_SIZES = (50, 100, 200, 400, 1000, 4000)


def ours(plan: Plan, trial: Trial, x: Tensor, **changes: object) -> tuple[float, Certificate]:
    trial = replace(trial, method=trial.method.model_copy(update=changes))
    model = trial.fit(noise_seed=seed_from(changes))
    model.train = replace(model.train, keeps=False)  # the network is loaded; counts are not
    return timed(trial.certify, model, x, plan.suite.threat_model)


def toolbox(method: GaussianSmoothing, train: Data, x: Tensor) -> tuple[float, NDArray, NDArray]:
    smoothed = PyTorchRandomizedSmoothing(
        method.network.load(train),
        torch.nn.CrossEntropyLoss(),
        tuple(x.shape[1:]),
        train.n_classes,
        device_type="gpu" if x.is_cuda else "cpu",
        sample_size=method.n0,
        scale=method.sigma,
        alpha=train.alpha,
    )
    inputs = x.numpy(force=True)
    trials = {
        size: min(timed(smoothed.certify, inputs[:1], 20_000, size)[0] for _ in range(2))
        for size in BATCH_SIZES
    }
    best = min(trials, key=trials.__getitem__)
    print(f"the toolbox is fastest at a batch size of {best}, of {BATCH_SIZES}")
    seconds, (prediction, radius) = timed(smoothed.certify, inputs, method.n, best)
    return seconds, prediction, radius


def accuracy(plan: Plan, prediction: Tensor | NDArray, radius: Tensor | NDArray) -> NDArray:
    right = np.asarray(prediction) == plan.jobs[0].source.load(0).data.test.y.numpy()
    return np.array([(right & (np.asarray(radius) >= r)).mean() for r in plan.board.threat.budgets])


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", default="mnist_l2")
    parser.add_argument("--device", default="cpu", type=torch.device)
    parser.add_argument("--baseline", default=10, type=int, help="examples for the toolbox")
    parser.add_argument("--fixed", type=int, help="examples at fixed n; by default all")
    options = parser.parse_args()
    plan = make_plan(SuiteFile.read(find_suite(options.suite)))
    method, data = plan.jobs[0].entry.method, plan.jobs[0].source.load(0).data
    train = Data(
        x=as_float(data.train.x.to(options.device)),
        y=data.train.y.to(options.device),
        n_classes=len(data.class_names),
        seed=plan.jobs[0].seed,
        alpha=plan.suite.alpha,
        keeps=True,
    )
    x = as_float(data.test.x.to(options.device))
    trial = Trial(method, train, x, certifies=True)
    print(f"{len(x)} examples, n = {method.n:,}, sigma = {method.sigma}, alpha = {train.alpha}")
    print(f"{options.device}, {torch.get_num_threads()} threads, torch {torch.__version__}")

    for n in (10_000, 1_000_000):
        ours(plan, trial, x[:1], n=n)
        print(f"peak memory after n = {n:,}: {peak_megabytes():.0f} MB")

    seconds, *claim = toolbox(method, train, x[: options.baseline])
    baseline = seconds / len(claim[0])
    fixed_seconds, fixed = ours(plan, trial, x[: options.fixed])
    early_seconds, early = ours(plan, trial, x, sequential=True)
    # The gain at fixed n lies outside the network, so it is smaller for a larger one.
    print(f"toolbox: {baseline:.3f} s an example, on {len(claim[0])}")
    times = {"fixed n": fixed_seconds / len(fixed.radius), "sequential": early_seconds / len(x)}
    for name, each in times.items():
        print(f"{name}: {each:.3f} s an example, {baseline / each:.1f} times as fast")
    print(f"sequential draws an example: {early.details['spent'].double().mean():,.0f}")

    print(f"certified accuracy at {plan.board.threat.budgets}")
    curves = {"toolbox": accuracy(plan, *claim)} if len(claim[0]) == len(x) else {}
    if len(fixed.radius) == len(x):
        curves["fixed n"] = accuracy(plan, fixed.prediction, fixed.radius)
    curves["sequential"] = accuracy(plan, early.prediction, early.radius)
    reference = next(iter(curves.values()))
    for name, curve in curves.items():
        print(f"{name}: {curve.round(3)}, at most {abs(curve - reference).max():.3f} apart")


if __name__ == "__main__":
    main()
