from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)
from torch import Tensor

from harness import (
    ABSTAIN,
    Certificate,
    Data,
    InputError,
    Inputs,
    Method,
    Model,
    Network,
    Task,
    ThreatModel,
    register,
)
from harness.methods.base_classifier import (
    SMALL_BATCH,
    BaseClassifier,
    check_base,
    has_gradient,
    probes,
    without_draws,
)
from harness.methods.gaussian.bounds import BoundName, RadiusRule
from harness.methods.gaussian.sampler import Sampler, default_batch_size
from harness.methods.gaussian.stopping import Draw, Look, looks, sample_counts, sample_winner
from harness.methods.tiny import TINY_MLP
from harness.threat_models import L2Ball

Draws = Annotated[int, Field(ge=1, le=10**9)]


class RandomizedSmoothing(Method):
    """A base classifier's likeliest class under Gaussian noise, estimated by sampling.

    A subclass defines `fit_base`. The harness draws the noise, counts the votes and bounds them.
    """

    examples_per_shard = 25
    example: ClassVar[dict[str, Any]] = {"sigma": 0.1, "n": 500, "predict_n": 200}

    sigma: PositiveFloat
    """The standard deviation of the noise, in the data's units (pixels are in [0, 1])."""
    n: Draws = 100_000
    """Noise samples per example with which the certificate is estimated."""
    n0: Draws = 100
    """Further noise samples per example, which first pick the class to certify."""
    sequential: bool = False
    """Stops sampling once every budget is decided, so a radius may not be the largest."""
    bound: BoundName = "cohen"
    """The radius of Cohen et al., or the older and looser one of Li or Lecuyer et al."""
    two_sided: bool = False
    """Also bounds the runner-up class, which can certify with under half of the votes."""
    predict_n: Draws = 10_000
    """The most noise samples for a prediction without a certificate, capped at `n`."""
    predict_sequential: bool = True
    """Stops a prediction's sampling once a binomial test tells the top class from the next."""
    attack_n: PositiveInt = 32
    """Noise samples behind each step of an attack."""
    batch_size: PositiveInt | None = None
    """Noisy inputs in a forward pass; null chooses by the input's size and the device."""

    @abstractmethod
    def fit_base(self, train: Data) -> BaseClassifier:
        """Return a function from a batch of inputs to a row of logits, or a class, for each."""

    @model_validator(mode="after")
    def _has_noise(self) -> Self:  # a subclass that gives sigma a default may drop its type's limit
        if not self.sigma > 0:
            raise InputError("sigma must be above 0.", "sigma")
        return self

    def fit(self, train: Data) -> "SmoothedModel":
        return SmoothedModel(self, train)


@register(
    "gaussian_smoothing",
    certifies=[L2Ball],
    citation="Cohen, Rosenfeld and Kolter, 2019",
    paper="https://arxiv.org/abs/1902.02918",
)
class GaussianSmoothing(RandomizedSmoothing):
    """The class that a network most probably gives under Gaussian noise, estimated by sampling."""

    example: ClassVar = RandomizedSmoothing.example | {"network": TINY_MLP}

    network: Network
    """The base classifier; its training and denoiser take this `sigma` if they set none."""

    @field_validator("network")
    @classmethod
    def _at_this_sigma(cls, network: Network, info: ValidationInfo) -> Network:
        """Its training and its denoiser take the method's sigma, unless they have their own."""
        parts = {
            name: part.model_copy(update={"sigma": info.data.get("sigma")})
            for name, part in (("train", network.train), ("denoiser", network.denoiser))
            if part and getattr(part, "sigma", 0) is None
        }
        return network.model_copy(update=parts)

    def fit_base(self, train: Data) -> BaseClassifier:
        module = self.network.load(train)
        identity = self.network.fingerprint(module, train.x), self.network.precision
        return LoadedNetwork(self.network.executable(module, train), identity)


@register(
    "smoothed",
    certifies=[L2Ball],
    citation="Cohen, Rosenfeld and Kolter, 2019",
    paper="https://arxiv.org/abs/1902.02918",
)
class Smoothed(RandomizedSmoothing):
    """The class that any method most probably gives under Gaussian noise, estimated by sampling."""

    example: ClassVar = RandomizedSmoothing.example | {"base": {"kind": "exact_ridge"}}

    base: Method
    """The method whose predictions are smoothed; it is fitted without added noise."""

    def check(self, task: Task) -> None:
        self.base.check(task)

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        return self.base.seeded_prepare(inputs)

    def fit_base(self, train: Data) -> BaseClassifier:
        return self.base.seeded_fit(train).predict


@dataclass(frozen=True)
class LoadedNetwork:
    """A suite's network. It was checked before the run, and a hash identifies its function."""

    run: BaseClassifier
    identity: tuple[str, str]

    def __call__(self, x: Tensor) -> Any:
        return self.run(x)


class SmoothedModel(Model):
    examples_per_call = RandomizedSmoothing.examples_per_shard

    def __init__(self, method: RandomizedSmoothing, train: Data) -> None:
        self.method, self.train = method, train
        base = method.fit_base(without_draws(train))
        batch_size = method.batch_size or default_batch_size(train.x.new_empty(train.x.shape[1:]))
        self.identity = base.identity if isinstance(base, LoadedNetwork) else None
        if self.identity is None:
            check_base(base, probes(train, method.sigma), train.n_classes, batch_size)
        self.sampler = Sampler(base, method.sigma, train.n_classes, batch_size, bool(train.cells))
        self.bound = RadiusRule(method.bound, method.two_sided, train.n_classes)

    @cached_property
    def differentiable(self) -> bool:
        return has_gradient(self.sampler.base, probes(self.train, self.method.sigma)[:SMALL_BATCH])

    def predict(self, x: Tensor) -> Tensor:
        method = self.method
        schedule = looks(
            min(method.predict_n, method.n), self.train.alpha, method.predict_sequential
        )
        winners = sample_winner(self._draws(x, "predict"), len(x), self.train.n_classes, schedule)
        return torch.from_numpy(winners).to(x.device)

    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        return self._certify(x, threat, self.method.sequential)

    def certify_fully(self, x: Tensor, threat: ThreatModel) -> Certificate:
        return self._certify(x, threat, sequential=False)

    def scores(self, x: Tensor) -> Tensor:
        return self.sampler.soft_votes(x, self.method.attack_n, self.differentiable)

    def _certify(self, x: Tensor, threat: ThreatModel, sequential: bool) -> Certificate:
        sigma = self.method.sigma
        schedule = looks(self.method.n, self.train.alpha, sequential)
        counts = self._counts(x, schedule, [budget / sigma for budget in threat.budgets])
        draws, alpha = np.array([(look.draws, look.alpha) for look in schedule])[counts["look"]].T
        radius = sigma * self.bound.radius(counts["hits"], counts["rival_hits"], draws, alpha)
        details = {name: counts[name] for name in ("hits", "rival_hits", "spent")}
        details |= {"draws": draws.astype(np.int64), "alpha": alpha}
        return Certificate(
            torch.from_numpy(np.where(radius > 0, counts["chosen"], ABSTAIN)),
            torch.from_numpy(radius),
            "probabilistic",
            {name: torch.from_numpy(values) for name, values in details.items()},
            stopped_early=len(schedule) > 1,
        )

    def _counts(
        self, x: Tensor, schedule: Sequence[Look], targets: Sequence[float]
    ) -> dict[str, np.ndarray]:
        """Count votes, cached per example. A fixed sample is reused for any bound and alpha."""
        method = self.method
        rule = [[*map(asdict, schedule)], asdict(self.bound), targets] if schedule[1:] else method.n
        noise = [method.sigma, method.n0, self.train.noise_seed, x.device.type]
        # Nothing identifies an arbitrary function, so its counts are never stored.
        store = self.train if self.identity else replace(self.train, keeps=False)
        key = [self.identity, noise, rule]
        checkpoints = [store.checkpoint(*key, example) for example in x.cpu()]
        rows = [checkpoint.load() or {} for checkpoint in checkpoints]
        if new := [row for row, stored in enumerate(rows) if not stored]:
            draw = self._draws(x[new], "certify")
            chosen = draw(np.arange(len(new)), method.n0).argmax(1)  # n0 draws are not counted
            counts = sample_counts(draw, chosen, schedule, self.bound, targets) | {"chosen": chosen}
            for slot, row in enumerate(new):
                own = {name: torch.from_numpy(values)[slot] for name, values in counts.items()}
                rows[row] = checkpoints[row].save(own)
        return {name: np.array([int(row[name]) for row in rows]) for name in rows[0]}

    def _draws(self, x: Tensor, purpose: str) -> Draw:
        streams = [self.train.noise(example, purpose) for example in x]
        return partial(self.sampler.votes, x, streams)
