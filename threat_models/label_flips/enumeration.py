"""A certificate against many labellings: all of a tiny training set, or else paths of flips."""

from bisect import bisect_left
from functools import cache
from itertools import product

import torch
from torch import Tensor

from harness import ABSTAIN, FALSE_ACCUSATION, Certificate, ThreatModel, Trial

MOST_LABELLINGS = 250  # that are enumerated
STRICT = FALSE_ACCUSATION / 1e5  # the alpha of each of some thousands of answers

Labels = tuple[int, ...]


def counterexample(trial: Trial, threat: ThreatModel) -> str:
    """Every labelling that is visited is both certified, and an attack on all the others."""
    train, seen = trial.train, {}

    @cache
    def predict(labels: Labels) -> Tensor:
        model = trial.fit(y=train.y.new_tensor(labels), keeps=False, alpha=STRICT)
        seen[labels] = trial.certify(model, trial.test, threat)
        return trial.predict(model, trial.test)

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
    return _contradiction(seen, torch.stack(list(map(predict, seen))))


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


def _contradiction(claims: dict[Labels, Certificate], outcomes: Tensor) -> str:
    labellings = torch.tensor(list(claims))
    certified = torch.stack([claim.prediction for claim in claims.values()])
    radii = torch.stack([claim.radius.floor() for claim in claims.values()])
    for y, claim in zip(labellings, claims.values(), strict=True):
        flips, own = (labellings != y).sum(1, keepdim=True), claim.prediction
        counts = (outcomes != ABSTAIN) | (claim.basis == "deterministic")
        beaten = counts & (outcomes != own) & (flips <= claim.radius)
        # Some labelling lies within both radii, and it cannot have both classes.
        overlaps = (
            (certified != own) & (certified != ABSTAIN) & (flips <= claim.radius.floor() + radii)
        )
        for found in (beaten, overlaps):
            for other, example in (found & (own != ABSTAIN)).nonzero().tolist():
                answer = int(outcomes[other, example])
                then = "abstains" if answer == ABSTAIN else f"is class {answer}"
                if found is overlaps:
                    rival, radius = int(certified[other, example]), float(radii[other, example])
                    then = f"is certified as class {rival} against {radius:g}"
                return (
                    f"with the labels {_shown(y)}, test example {example} is certified as class "
                    f"{int(own[example])} against {float(claim.radius[example]):g} flips, but "
                    f"{int(flips[other])} flips away, with {_shown(labellings[other])}, it {then}"
                )
    return ""


def _shown(y: Tensor) -> str:
    return str(y.tolist()) if len(y) <= 10 else f"counted {y.bincount().tolist()} by class"
