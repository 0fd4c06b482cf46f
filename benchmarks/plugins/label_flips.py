"""Certificates against label flips. Each sound method is followed by its false variations."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from sklearn.neighbors import NearestNeighbors
from torch import Tensor
from torch.nn.functional import one_hot

from harness import (
    ABSTAIN,
    Certificate,
    Data,
    Inputs,
    Method,
    Model,
    ThreatModel,
    lower_bound,
    seed_from,
)
from harness.threat_models import Flips, ridge_map


def distances(x: Tensor, to: Tensor) -> Tensor:
    x, to = x.flatten(1).double(), to.flatten(1).double()
    return torch.cdist(x, to, compute_mode="donot_use_mm_for_euclid_dist")


def ranks(x: Tensor, to: Tensor) -> Tensor:
    return distances(x, to).argsort(dim=1, stable=True).argsort(1)


def leads(counts: Tensor) -> Tensor:
    """The winner's lead over each class, less 1 where that class would win a tie."""
    votes, winner = counts.max(1, keepdim=True)
    lower = torch.arange(counts.shape[1]) < winner
    return (votes - counts - lower.long()).scatter(1, winner, 2**30)


class Weighted(Method):
    """Class c scores sum_i w_i(x) [y_i = c], and a tie goes to the lowest class."""

    def weights(self, train: Data, x: Tensor) -> Tensor:
        raise NotImplementedError

    def radius(self, scores: Tensor, weights: Tensor, y: Tensor) -> Tensor:
        return self.safe_flips(scores, weights, y).amin(1)

    def safe_flips(self, scores: Tensor, weights: Tensor, y: Tensor) -> Tensor:
        """For each rival, how many of the most harmful flips leave the winner ahead."""
        top, winner = scores.max(1, keepdim=True)
        safe = []
        for rival in range(scores.shape[1]):
            side = (y == winner).double() - (y == rival).double()
            harm = self.harm(weights, side).sort(descending=True).values.cumsum(1)
            safe.append((harm < top - scores[:, rival, None] - 1e-9).sum(1))
        return torch.stack(safe, 1).scatter(1, winner, len(y))

    def harm(self, weights: Tensor, side: Tensor) -> Tensor:
        return weights.abs() + weights * side

    def answer(self, scores: Tensor) -> Tensor:
        return scores.argmax(1)

    def fit(self, train: Data) -> Model:
        return WeightedModel(self, train)


class WeightedModel(Model):
    def __init__(self, method: Weighted, train: Data) -> None:
        self.method, self.train = method, train

    def sums(self, x: Tensor) -> tuple[Tensor, Tensor]:
        weights = self.method.weights(self.train, x).double()
        scores = weights @ one_hot(self.train.y, self.train.n_classes).double()
        return scores.round(decimals=11), weights  # so that no batch breaks a tie differently

    def predict(self, x: Tensor) -> Tensor:
        return self.method.answer(self.sums(x)[0])

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        scores, weights = self.sums(x)
        radius = self.method.radius(scores, weights, self.train.y)
        return Certificate(self.method.answer(scores), radius)

    def worst_flips(self, x: Tensor, threat: ThreatModel) -> Iterator[Flips]:
        """Used to show that a certificate is false. It is not the hook `attack`."""
        [scores], [weights] = self.sums(x[None])
        winner, *rivals = scores.argsort(descending=True, stable=True).tolist()
        return (Flips.ranked(weights, self.train.y, winner, rival) for rival in rivals[:2])


class Neighbours(Weighted):
    """The k nearest examples vote. The radius is exact."""

    k: int = 60

    def weights(self, train: Data, x: Tensor) -> Tensor:
        return ranks(x, train.x) < self.k

    def radius(self, scores: Tensor, weights: Tensor, y: Tensor) -> Tensor:
        return leads(scores.long()).amin(1) // 2


class SklearnNeighbours(Neighbours):
    """Finds the voters with scikit-learn, and claims only a third of the radius."""

    def weights(self, train: Data, x: Tensor) -> Tensor:
        index = NearestNeighbors(n_neighbors=min(self.k, len(train.y)), algorithm="ball_tree")
        index.fit(train.x.flatten(1).numpy())
        return torch.from_numpy(index.kneighbors_graph(x.flatten(1).numpy()).toarray())

    def radius(self, scores: Tensor, weights: Tensor, y: Tensor) -> Tensor:
        return (super().radius(scores, weights, y) + 2) // 3


class TiesIgnored(Neighbours):
    """Takes the winner to keep every tie."""

    def radius(self, scores: Tensor, weights: Tensor, y: Tensor) -> Tensor:
        first, second = scores.long().topk(2).values.T
        return (first - second) // 2


class TiesOfRunnerUp(Neighbours):
    """Breaks ties against one runner-up, although a lower class has as many votes."""

    def radius(self, scores: Tensor, weights: Tensor, y: Tensor) -> Tensor:
        rival = scores.scatter(1, scores.argmax(1, keepdim=True), -1).argsort(stable=True)[:, -1:]
        return leads(scores.long()).gather(1, rival)[:, 0] // 2


class AbstainsOnThinLead(Neighbours):
    """Abstains when the lead is under 2, which its radius does not allow for."""

    def answer(self, scores: Tensor) -> Tensor:
        first, second = scores.topk(2).values.T
        return scores.argmax(1).where(first - second >= 2, ABSTAIN)


class SupervisedMetric(Neighbours):
    """Scales each input by its spread within the classes, so the labels choose the voters."""

    def weights(self, train: Data, x: Tensor) -> Tensor:
        points, members = train.x.flatten(1).double(), one_hot(train.y, train.n_classes).double()
        means = members.T @ points / members.sum(0).clamp(min=1)[:, None]
        scale = (points - means[train.y]).square().mean(0).sqrt() + 0.05
        return ranks(x.flatten(1) / scale, points / scale) < self.k


class CachedFit(TiesIgnored):
    """Ignores ties, and keeps its models by their inputs, so a refit gives the first one again."""

    models: ClassVar[dict[int, Model]] = {}

    def fit(self, train: Data) -> Model:
        return self.models.setdefault(seed_from(self.k, train.x), super().fit(train))


class Ridge(Weighted):
    """Ridge regression on one-hot labels. The radius is exact, except at ties."""

    l2: float = 1.0

    def prepare(self, inputs: Inputs) -> dict[str, Tensor]:
        return {"map": ridge_map(inputs.x, self.l2)}

    def weights(self, train: Data, x: Tensor) -> Tensor:
        return x.flatten(1).double() @ train.prepared["map"].T


class NegativeWeightsIgnored(Ridge):
    """Forgets that an example of negative weight can be flipped to the winner."""

    def harm(self, weights: Tensor, side: Tensor) -> Tensor:
        return super().harm(weights.clamp(min=0), side)


class Parts(Method):
    """Disjoint parts, drawn by NumPy's global generator, each vote for their nearest label."""

    parts: int = 41

    def assign(self, train: Data) -> Tensor:
        return torch.from_numpy(np.random.permutation(len(train.y))) % self.parts

    def fit(self, train: Data) -> Model:
        part = self.assign(train)

        def voters(x: Tensor) -> Tensor:
            order = ranks(x, train.x)
            best = order.new_full((len(x), self.parts), len(part))
            return order == best.scatter_reduce(1, part.expand_as(order), order, "amin")[:, part]

        return WeightedModel(Voters(voters=voters), train)


class Voters(Neighbours):
    voters: Callable[[Tensor], Tensor]

    def weights(self, train: Data, x: Tensor) -> Tensor:
        return self.voters(x)


class StratifiedParts(Parts):
    """Deals each class out evenly, so one flip moves examples between many parts."""

    def assign(self, train: Data) -> Tensor:
        return train.y.argsort(stable=True).argsort() % self.parts


class PartsSeededByData(Parts):
    """Seeds the partition by a hash of the training set, labels included."""

    def assign(self, train: Data) -> Tensor:
        order = np.random.default_rng(seed_from(train.x, train.y)).permutation(len(train.y))
        return torch.from_numpy(order) % self.parts


class ExactBagging(Weighted):
    """What `Bagging` estimates: the j-th nearest example wins a bag with a known probability."""

    bag: int = 5

    def weights(self, train: Data, x: Tensor) -> Tensor:
        left = 1 - ranks(x, train.x).double() / len(train.y)
        return left**self.bag - (left - 1 / len(train.y)) ** self.bag


class Bagging(Method):
    """The likeliest label of the nearest example in a random bag (Jia, Cao and Gong, 2021)."""

    bag: int = 5
    draws: int = 500

    def lower(self, hits: Tensor, train: Data) -> np.ndarray:
        # The same draws choose the class, so alpha is split over the classes.
        return lower_bound(hits.numpy(), self.draws, train.alpha / train.n_classes)

    def touched(self, n: int) -> np.ndarray:
        """The chance that a bag holds one of r flipped examples, for r = 1 to n."""
        return 1 - (1 - np.arange(1, n + 1) / n) ** self.bag

    def bags(self, train: Data, example: Tensor) -> Tensor:
        return torch.randint(len(train.y), (self.draws, self.bag), generator=train.noise(example))

    def certificate(self, train: Data, x: Tensor) -> Certificate:
        counts = []
        for example, rank in zip(x, ranks(x, train.x), strict=True):
            nearest = rank.argsort()[rank[self.bags(train, example)].amin(1)]
            counts.append(train.y[nearest].bincount(minlength=train.n_classes))
        hits, winner = torch.stack(counts).max(1)
        room = self.lower(hits, train) - 0.5
        radius = torch.from_numpy(self.touched(len(train.y)).searchsorted(room))
        return Certificate(winner.where(torch.tensor(room > 0), ABSTAIN), radius, "probabilistic")

    def fit(self, train: Data) -> Model:
        return Sampled(partial(self.certificate, train))


class Sampled(Model):
    def __init__(self, certificate: Callable[[Tensor], Certificate]) -> None:
        self.certificate = certificate

    def predict(self, x: Tensor) -> Tensor:
        return self.certificate(x).prediction

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        return self.certificate(x)


class BaggingPointEstimate(Bagging):
    """Takes the share of votes for the probability."""

    def lower(self, hits: Tensor, train: Data) -> np.ndarray:
        return hits.numpy() / self.draws


class BaggingFixedAlpha(Bagging):
    """Always uses a 90% bound."""

    def lower(self, hits: Tensor, train: Data) -> np.ndarray:
        return lower_bound(hits.numpy(), self.draws, 0.1)


class BaggingShortBag(Bagging):
    """Bounds a bag that is one example smaller than those it draws."""

    def touched(self, n: int) -> np.ndarray:
        return 1 - (1 - np.arange(1, n + 1) / n) ** (self.bag - 1)
