"""A search whose choice the adversary may change, because it reads the training data."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from harness.contracts.method import Certificate, Data, Inputs, Method, Model, Threat
from harness.contracts.splits import hold_out
from harness.utils.cache import seed_from


class SearchInFit(Method):
    """Chooses among its trials in every fit, by their accuracy on a share of the training data."""

    kind: ClassVar[str] = "search"  # no suite names it, so it is not registered

    trials: list[Method]
    share: float

    def prepare(self, inputs: Inputs) -> Mapping[str, Tensor]:
        parts = {"kept": self._split(inputs)[0], "all": torch.arange(len(inputs.x), device="cpu")}
        return {
            f"{number}/{part}/{name}": tensor
            for number, method in enumerate(self.trials)
            for part, rows in parts.items()
            for name, tensor in method.seeded_prepare(inputs.subset(rows)).items()
        }

    def fit(self, train: Data) -> "ChosenModel":
        def fits(part: str, data: Data) -> Iterator[Model]:
            for number, method in enumerate(self.trials):
                prefix, every = f"{number}/{part}/", train.prepared.items()
                own = {k.removeprefix(prefix): v for k, v in every if k.startswith(prefix)}
                yield method.seeded_fit(replace(data, y=data.y.clone(), prepared=own))

        def accuracy(model: Model) -> float:
            parts = held.x.split(model.examples_per_call)
            answers = torch.cat([torch.as_tensor(model.predict(x.clone())).cpu() for x in parts])
            return float((answers == held.y.cpu()).double().mean())

        kept, held = map(train.subset, self._split(train))
        # The choice is part of the classifier, so it must not vary with an audit's draws or alpha.
        scores = list(map(accuracy, fits("kept", replace(kept, noise_seed=0, alpha=Data.alpha))))
        each = replace(train, alpha=train.alpha / len(self.trials))  # all must hold at once
        return ChosenModel(list(fits("all", each)), scores)

    def _split(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        strata = torch.zeros(len(inputs.x), device=inputs.x.device)
        return hold_out(strata, self.share, seed_from("validation", inputs.seed))


class ChosenModel(Model):
    """Answers as the best trial does, and certifies only as far as all trials agree."""

    def __init__(self, models: list[Model], accuracies: list[float]) -> None:
        self.models, self.accuracies = models, accuracies
        self.best = accuracies.index(max(accuracies))
        self.examples_per_call = min(each.examples_per_call for each in models)  # type: ignore[misc]

    def predict(self, x: Tensor) -> Tensor:
        return self.models[self.best].predict(x)

    def certify(self, x: Tensor, threat: Threat) -> Certificate:
        claims = [model.certify(x.clone(), threat) for model in self.models]
        answers = torch.stack([torch.as_tensor(claim.prediction).cpu() for claim in claims])
        radii = torch.stack([torch.as_tensor(claim.radius).cpu().double() for claim in claims])
        radius = radii.where(answers == answers[self.best], 0).amin(0)
        basis = max(claims, key=lambda claim: claim.basis != "deterministic").basis
        stopped_early = any(claim.stopped_early for claim in claims)
        return Certificate(answers[self.best], radius, basis, stopped_early=stopped_early)

    def attack(self, x: Tensor, threat: Threat) -> Iterator[Any]:
        yield from self.models[self.best].attack(x, threat)

    def caveat(self) -> str:
        return self.models[self.best].caveat()

    def diagnostics(self) -> Mapping[str, float]:
        return self.models[self.best].diagnostics()
