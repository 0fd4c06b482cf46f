"""DIS2's 30 critics as one batch, against the same critics trained one after another.

Both sides have the same starting weights, rates and minibatches, and score every epoch. The source
is CIFAR-10's features, and the target is more of them, moved along a fixed direction.
"""

from statistics import median

import numpy as np
import torch
from common import feature_options, timed
from torch.nn.functional import cross_entropy

from harness import Data
from harness.methods.learners.erm import Erm
from harness.threat_models import disagreement_loss
from harness.threat_models.unlabeled_target.critics import CriticProblem, Critics, Sample

REPEATS = 3


def one_after_another(critics: Critics, problem: CriticProblem, seed: int) -> float:
    best = 0.0
    generator = torch.Generator().manual_seed(seed)
    starts = critics.start(problem, generator)
    epochs = [list(epoch) for epoch in critics.batches(problem, generator)]  # gathered only once
    for start, lr in zip(starts, critics.rates.tolist(), strict=True):
        weight = start.clone().requires_grad_()
        optimiser = torch.optim.AdamW([weight], lr, weight_decay=critics.weight_decay, fused=True)
        for epoch in epochs:
            for source, target in epoch:
                loss = cross_entropy(source.x @ weight.T, source.predicted)
                loss += disagreement_loss(target.x @ weight.T, target.predicted).mean()
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
            with torch.no_grad():
                on_source, on_target = (
                    ((held.x @ weight.T).argmax(1) != held.predicted).double().mean()
                    for held in problem.held
                )
            best = max(best, float(on_target - on_source))
    return best


def main() -> None:
    options = feature_options(__doc__)
    with np.load(options.features) as file:
        x = torch.tensor(file["x_train"][:12_000], device=options.device).float()
        y = torch.tensor(file["y_train"][:4000], device=options.device).long()
    model = Erm().seeded_fit(Data(x=x[:4000], y=y, n_classes=int(y.max()) + 1, seed=0))
    direction = torch.randn(x.shape[1], generator=torch.Generator().manual_seed(0)).to(x)
    domains = (x[4000:8000], x[8000:] + 0.03 * x.std(0) * direction)
    source, target = (Sample(each.double(), model.predict(each)) for each in domains)
    halves = ((source[rows], target[rows]) for rows in (slice(2000), slice(2000, None)))
    critics = Critics()
    problem = critics.standardise(CriticProblem(*halves, int(y.max()) + 1))

    print(f"4,000 x {x.shape[1]} a domain, {options.device}, {torch.get_num_threads()} threads")
    batched, serial = [], []
    for seed in range(REPEATS):
        seconds, found = timed(critics.strongest, problem, seed)
        baseline, theirs = timed(one_after_another, critics, problem, seed)
        batched, serial = [*batched, seconds], [*serial, baseline]
        print(f"seed {seed}: discrepancy {found.discrepancy:.4f} as a batch, {theirs:.4f} in turn")
    ours, theirs = median(batched), median(serial)
    print(f"{ours:.2f} s against {theirs:.2f} s: {theirs / ours:.1f} times as fast (target 5)")


if __name__ == "__main__":
    main()
