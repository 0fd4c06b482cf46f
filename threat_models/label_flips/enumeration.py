"""A certificate against many labellings: all of a tiny training set, or else paths of flips."""

from bisect import bisect_left
from itertools import product

from torch import Tensor

from harness import ABSTAIN, ThreatModel, TrainingSets, Trial

MOST_LABELLINGS = 250  # that are enumerated

Labels = tuple[int, ...]


def counterexample(trial: Trial, threat: ThreatModel) -> str:
    train = trial.train
    sets = TrainingSets(trial, threat, lambda labels: {"y": train.y.new_tensor(labels)}, _shown)
    predict = sets.predict
    if train.n_classes ** len(train.y) <= MOST_LABELLINGS:
        for labels in product(range(train.n_classes), repeat=len(train.y)):
            predict(labels)
    else:
        clean = predict(tuple(train.y.tolist())).tolist()
        for example, rival in product(range(len(clean))[: train.n_classes], range(train.n_classes)):
            if (winner := clean[example]) not in (rival, ABSTAIN):
                path = _path(trial, example, winner, rival)
                end = bisect_left(path, True, key=lambda y: int(predict(y)[example]) != winner)
                for step in (end - 2, end + 1, 2 * end):
                    predict(path[min(max(step, 0), len(path) - 1)])
    return sets.contradiction("flips")


def _path(trial: Trial, example: int, winner: int, rival: int) -> list[Labels]:
    """Gives the rival one label after another: the winner's first, and the nearest of those first.

    In tight clusters no flips do more, to a vote or to a linear model.
    """
    x, y = trial.train.x, trial.train.y.tolist()
    nearest = (x - trial.test[example]).flatten(1).norm(dim=1).argsort(stable=True).tolist()
    path = [tuple(y)]
    for row in sorted(
        (row for row in nearest if y[row] != rival), key=lambda row: y[row] != winner
    ):
        y[row] = rival
        path.append(tuple(y))
    return path


def _shown(y: Tensor) -> str:
    shown = y.tolist() if len(y) <= 10 else f"counted {y.bincount().tolist()} by class"
    return f"the labels {shown}"
