"""The certificate of a plurality vote, and the vote of a label-free set of training examples."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from harness import ABSTAIN, Certificate, Data, Method, Model, ThreatModel
from harness.methods.blocks import per_product
from harness.threat_models import Flips


def fit_each(method: Method, datasets: Iterator[Data]) -> list[Model]:
    """Models that are to vote. If they shared their state, one flip would move every vote."""
    first = next(datasets)
    models, sample = [method.seeded_fit(first)], first.x[:64]
    before = ballots(models, sample)
    models += map(method.seeded_fit, datasets)
    if not before.equal(ballots(models[:1], sample)):
        raise ValueError(
            f"fitting {method.kind} again changed a model fitted earlier: "
            "each fit() must make its own estimator"
        )
    return models


def ballots(models: Sequence[Model], x: Tensor) -> Tensor:
    """Each model's prediction, a column each."""
    cast = [torch.as_tensor(model.predict(x.clone()), device=x.device) for model in models]
    return torch.stack(cast, 1).long()


def tally(cast: Tensor, n_classes: int) -> Tensor:
    """Votes per row and class. An abstention is no vote."""
    counts = cast.new_zeros(len(cast), n_classes + 1)
    return counts.scatter_add_(1, cast - ABSTAIN, torch.ones_like(cast))[:, 1:]


def contest(counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The winner c, its nearest rival o, and the lead N_c - N_o - [o < c]: ties go to the lower."""
    votes, winner = counts.max(1, keepdim=True)
    lower = torch.arange(counts.shape[1], device=counts.device) < winner
    strength, rival = (counts + lower).scatter(1, winner, -1).max(1)
    return winner[:, 0], rival, votes[:, 0] - strength


def certify_vote(counts: Tensor) -> Certificate:
    """A flip moves at most one vote, which cuts the lead by at most two."""
    winner, _, lead = contest(counts)
    return Certificate(winner, lead // 2, details={"votes": counts.amax(1), "lead": lead})


class LabelVote(Model):
    """Training examples vote with their labels. Who votes must not depend on any label."""

    def __init__(self, voters: Callable[[Tensor], Tensor], train: Data) -> None:
        self.voters = voters  # test inputs to a mask of shape (rows, n)
        self.y, self.n_classes = train.y, train.n_classes

    def predict(self, x: Tensor) -> Tensor:
        return self._counts(x).argmax(1)

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        return certify_vote(self._counts(x))

    def attack(self, x: Tensor, threat: ThreatModel) -> Iterator[Flips]:
        winner, rival, lead = map(int, contest(self._counts(x[None])))
        flips = Flips.ranked(self.voters(x[None])[0].double(), self.y, winner, rival)
        yield Flips(flips.index, flips.label, enough=lead // 2 + 1)

    def _counts(self, x: Tensor) -> Tensor:
        labels = one_hot(self.y, self.n_classes).double()
        blocks = x.split(per_product(len(self.y), x))
        return torch.cat([self.voters(block).double() @ labels for block in blocks]).long()
