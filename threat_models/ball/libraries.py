"""The field's standard attacks, from other libraries, as attacks that a suite can add."""

from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any, Literal

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn

from harness import Attack, InputError, Target, Task
from harness.threat_models.ball.threat import Ball, L2Ball, LinfBall

Part = Literal["apgd-ce", "apgd-t", "fab-t", "square"]


class Foolbox(Attack, kind="foolbox"):
    """An attack of Foolbox (Rauber et al., 2020). By default, the fast minimum-norm attack."""

    against = (L2Ball, LinfBall)

    name: str | None = None
    """A class of foolbox.attacks, such as LinfPGD; null is the fast minimum-norm attack."""
    options: dict[str, Any] = Field({})
    """Keyword arguments for that class's constructor."""

    @field_validator("name")
    @classmethod
    def _exists(cls, name: str | None) -> str | None:
        if name and not hasattr(_library("foolbox").attacks, name):
            raise InputError(f"foolbox.attacks has no '{name}'. Try LinfPGD or L2FMNAttack.")
        return name

    def model_post_init(self, context: Any) -> None:
        _library("foolbox")

    def propose(self, target: Target) -> Iterator[Tensor]:
        foolbox, ball, x = _library("foolbox"), _ball(target), target.x[None].float()
        default = "L2FMNAttack" if ball.norm.order == 2 else "LInfFMNAttack"
        attack = getattr(foolbox.attacks, self.name or default)(**self.options)
        reach = 1e3 * (1 + float(x.abs().max()))  # it cannot do without a range
        model = foolbox.PyTorchModel(
            TargetModule(target).eval(), ball.range or (-reach, reach), x.device
        )
        label = torch.tensor([target.prediction], device=x.device)
        minimises = isinstance(attack, foolbox.attacks.base.MinimizationAttack)
        for budget in [None] if minimises else filter(None, ball.budgets):
            _, found, fooled = attack(model, x, label, epsilons=budget)
            if fooled:
                yield (found - x)[0]
                return


class AutoAttack(Attack, kind="autoattack"):
    """AutoAttack (Croce and Hein, 2020), at each of the suite's budgets until it succeeds."""

    against = (L2Ball, LinfBall)

    parts: list[Part] = Field(["apgd-ce", "apgd-t", "fab-t", "square"], min_length=1)
    """Which of its attacks to run; `apgd-t` is skipped with fewer than four classes."""

    def model_post_init(self, context: Any) -> None:
        _library("pyautoattack")

    def check(self, task: Task) -> None:
        if not self._parts(task.n_classes):
            raise InputError("apgd-t needs four classes or more. Add another part.", "parts")

    def _parts(self, n_classes: int) -> list[Part]:
        """Its targeted loss reads the four largest scores."""
        return [part for part in self.parts if part != "apgd-t" or n_classes >= 4]

    def propose(self, target: Target) -> Iterator[Tensor]:
        ball, x, n_classes = _ball(target), target.x[None].float(), target.train.n_classes
        if ball.range != (0, 1) or x.ndim != 4:
            raise ValueError("it takes only images in [0, 1]")
        label = torch.tensor([target.prediction], device=x.device)
        for budget in filter(None, ball.budgets):
            attack = _library("pyautoattack").AutoAttack(
                TargetModule(target).eval(),
                norm="L2" if ball.norm.order == 2 else "Linf",
                eps=budget,
                seed=target.train.seed,
                version="custom",
                attacks=self._parts(n_classes),
                device=x.device,
            )
            attack.apgd.n_restarts = attack.fab.n_restarts = 1  # as in its standard version
            attack.apgd_targeted.n_target_classes = attack.fab.n_target_classes = min(
                n_classes - 1, 9
            )
            found, answer = attack.run_standard_evaluation(x, label)
            if answer != label:
                yield (found - x)[0]
                return


class TargetModule(nn.Module):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def forward(self, x: Tensor) -> Tensor:
        if (scores := self.target.scores(x)) is None:
            raise ValueError("the model has no scores()")
        return scores.float()


def _ball(target: Target) -> Ball:
    assert isinstance(target.threat, Ball)
    return target.threat


def _library(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise InputError(f"it needs {name}: pip install foolbox pyautoattack.") from error
