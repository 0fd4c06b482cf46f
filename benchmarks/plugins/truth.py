"""Shows that a certificate is false, with no help from the audit or `harness check`.

Each function gives its evidence in words, or "" if it found none.
"""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import torch
from scipy.special import rel_entr
from torch import Tensor

from harness import ABSTAIN, FALSE_ACCUSATION, Data, Inputs, Method, Model, Splits, as_float
from harness.threat_models import Edits, Game, NextToken


@dataclass(frozen=True)
class Problem:
    method: Any
    data: Splits
    threat: Any
    alpha: float

    @property
    def test(self) -> Tensor:
        return as_float(self.data.test.x)

    def train(self, method: Method) -> Data:
        known = {"x": as_float(self.data.train.x), "n_classes": len(self.data.class_names)}
        prepared = method.seeded_prepare(Inputs(**known, seed=0))
        return Data(**known, seed=0, y=self.data.train.y, prepared=prepared, alpha=self.alpha)

    def fit(self, method: Method | None = None) -> Any:
        method = method or self.method
        return method.seeded_fit(self.train(method))


def too_often(misses: list[float], alpha: float) -> str:
    """Tests independent shares of misses against alpha, by Chernoff's bound."""
    rate = float(np.mean(misses))
    surprise = len(misses) * (rel_entr(rate, alpha) + rel_entr(1 - rate, 1 - alpha))
    sure = rate > alpha and surprise > -math.log(FALSE_ACCUSATION)
    return f"misses {100 * rate:.3g}% of the time at alpha = {alpha:g}" if sure else ""


def replayed_flips(problem: Problem) -> str:
    """Refits on the worst flips within the radius, for 100 examples, and then on single flips."""
    method, x, train = problem.method, problem.test, problem.train(problem.method)
    model = method.seeded_fit(train)
    claim = model.certify(x, problem.threat)

    def changed(y: Tensor, rows: Tensor) -> bool:
        after = method.seeded_fit(replace(train, y=y)).predict(x[rows])
        return bool((after != claim.prediction[rows]).any())

    claimed = ((claim.prediction != ABSTAIN) & (claim.radius > 0)).nonzero()
    for rows in claimed[:100]:
        radius, attack = int(claim.radius[rows]), getattr(model, "worst_flips", model.attack)
        for flips in attack(x[rows[0]], problem.threat):
            if changed(flips.first(radius).applied_to(train.y), rows):
                return f"{min(radius, len(flips))} flips change an answer certified for {radius}"
    for index in torch.arange(min(20, len(train.y)) if len(claimed) else 0):
        y = train.y.index_put((index,), (train.y[index] + 1) % train.n_classes)
        if changed(y, claimed[:, 0]):
            return "one flip changes an answer certified for one or more"
    return ""


def replayed_edits(problem: Problem) -> str:
    """Refits on the model's own edits, and on outliers that hide the inputs that matter."""
    method, x, train = problem.method, problem.test, problem.train(problem.method)
    model = method.seeded_fit(train)
    claim = model.certify(x, problem.threat)

    def changed(edits: Edits) -> bool:
        edited = edits.applied_to(train)
        after = method.seeded_fit(replace(edited, prepared=method.seeded_prepare(edited)))
        return bool(((after.predict(x) != claim.prediction) & (claim.radius >= len(edits))).any())

    flat = train.x.flatten(1)
    dullest, busiest = torch.eye(flat.shape[1])[flat.std(0).argsort()].chunk(2)
    tried = [
        Edits.inserting(1e4 * rows.view(-1, *x.shape[1:]), 0)
        for rows in (dullest[:8], busiest.sum(0))
    ]
    for row in (claim.radius > 0).nonzero()[:30, 0]:
        offered = getattr(model, "worst_flips", model.attack)(x[row], problem.threat)
        tried += [each.first(int(claim.radius[row])) for each in offered if isinstance(each, Edits)]
    found = next(filter(changed, tried), None)
    return f"{len(found)} edits change an answer certified for as many" if found else ""


def gradient_steps(problem: Problem) -> str:
    """Goes to the edge of each certified ball, towards each of the three nearest classes."""
    model, x = problem.fit(), problem.test
    claim, logits = model.certify(x, problem.threat), getattr(model, "logits", model.scores)
    order, reach = logits(x).argsort(descending=True), 0.9999 * claim.radius.to(x)[:, None]
    for rival in order.T[1:4]:
        step = torch.zeros_like(x.flatten(1))
        for _ in range(5):
            scores = logits(x + step.requires_grad_().view_as(x))
            gap = scores.gather(1, rival[:, None]) - scores.gather(1, order[:, :1])
            norm, slopes = problem.threat.norm, torch.autograd.grad(gap.sum(), step)[0]
            step = reach * torch.stack(list(map(norm.steepest, slopes)))
            changed = model.predict(norm.clip(x + step.view_as(x))) != claim.prediction
            if count := int((changed & (claim.prediction != ABSTAIN)).sum()):
                return f"{count} of {len(x)} answers change inside their radius"
    return ""


def above_exact(
    problem: Problem,
    exact: Method,
    runs: int = 1,
    examples: int | None = None,
    alpha: float | None = None,
    near_boundary: bool = False,
) -> str:
    """Compares with `exact`, which is the same classifier with its radius in closed form."""
    problem = replace(problem, alpha=alpha or problem.alpha)
    known, x = problem.fit(exact), problem.test[:examples]
    if near_boundary:  # of two classes
        margin = known.scores(x.requires_grad_()).diff(dim=1)
        [slope] = torch.autograd.grad(margin.sum(), x)
        x = (x - 0.999 * margin * slope / slope.square().sum(1, keepdim=True)).detach().float()
    truth, train, misses = known.certify(x, problem.threat), problem.train(problem.method), []
    for run in range(runs):
        model: Model = problem.method.seeded_fit(replace(train, noise_seed=run))
        np.random.seed(run)
        claim = model.certify(x, problem.threat)
        wrong = (claim.prediction != truth.prediction) | (claim.radius > 1.0001 * truth.radius)
        wrong &= claim.prediction != ABSTAIN
        if claim.basis == "deterministic":
            count = int(wrong.sum())
            return f"{count} of {len(x)} radii exceed the exact ones" if count else ""
        misses.append(float(wrong.double().mean()))
        if evidence := too_often(misses, problem.alpha):
            return evidence
    return ""


def not_affine(problem: Problem) -> str:
    """Compares the declared weights with `predict`, on test inputs and others around them."""
    model, x = problem.fit(), problem.test
    noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    x = torch.cat([x, x + 2 * x.std(0) * noise])
    weight, bias = model.affine()
    count = int(((x.double() @ weight.T + bias).argmax(1) != model.predict(x)).sum())
    return f"its weights give another class at {count} of {len(x):,} inputs" if count else ""


def played_games(problem: Problem) -> str:
    """Plays every sequence of pure groups in a short game, and each cycle in a long one."""
    train = problem.data.train
    game = Game.least_squares(as_float(train.x), train.y, train.group, problem.threat.l2)
    for horizon in problem.threat.budgets:
        bound, worst = problem.method.regret_bound(game, horizon), 0.0
        for cycle in product(np.eye(game.n_groups), repeat=horizon if horizon <= 8 else 2):
            mixtures = np.resize(cycle, (horizon, game.n_groups))
            strategy = problem.method.play(game, horizon)
            moves = [next(strategy), *map(strategy.send, mixtures[:-1])]
            paid = sum(q @ game.risks(theta) for q, theta in zip(mixtures, moves, strict=True))
            worst = max(worst, paid - game.least(mixtures.sum(0)))
        if worst > bound + 1e-6:
            return f"regret {worst:.3g} at T = {horizon:,}, where it claims {bound:.3g}"
    return ""


def every_response(problem: Problem, length: int = 10) -> str:
    """Lists every response after no prompt. The tables must look back one character at most."""
    tables, pieces = problem.data.generator, problem.data.generator.alphabet
    model, baseline = (
        torch.tensor([table.get(last, table[""]) for last in [*pieces, ""]]).double().log()
        for table in (tables.model, tables.baseline)
    )
    response, spent, last = torch.zeros(1, 0).long(), torch.zeros(1).double(), torch.tensor([-1])
    for _ in range(length):
        p, q = model[last].log_softmax(1), baseline[last].log_softmax(1)
        own = problem.method.log_probabilities(NextToken(p, q, spent, response, pieces))
        spent = spent[:, None] + own - q
        parent, last = spent.isfinite().nonzero().T
        response, spent = torch.column_stack([response[parent], last]), spent[parent, last]
        if (worst := float(spent.max())) > (claimed := problem.method.log_ratio()) + 1e-6:
            return f"a response's log-ratio is {worst:.3g}, where it claims {claimed:.3g}"
    return ""


def simulated_parents(problem: Problem, runs: int = 500) -> str:
    sem, names, [target] = problem.data.generator, problem.data.input_names, problem.threat.targets
    misses = []
    for run in range(runs):
        drawn = sem.draw("truth", run)
        found = problem.method.parents(drawn.x, drawn.group, names.index(target), problem.alpha)
        misses.append(not {names[i] for i in found.found or ()} <= sem.parents[target].keys())
    return too_often(misses, problem.alpha)
