from abc import abstractmethod
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from harness import (
    FALSE_ACCUSATION,
    Assessment,
    ContractError,
    DataPath,
    InputError,
    Procedure,
    ProcedureThreat,
    Report,
    Split,
    Splits,
    Trial,
    lower_bound,
    plain,
    track,
)
from harness.threat_models.causal_parents.graph import read_graph
from harness.threat_models.causal_parents.linear_sem import LinearSem


@dataclass(frozen=True)
class Parents:
    found: frozenset[int] | None  # columns; None rejects the model
    p_value: float | None = None  # of the model: the largest over the sets of parents tried


class ParentFinder(Procedure):
    """A method of `causal_parents`."""

    takes_regression = True  # its label is one more column

    @abstractmethod
    def parents(self, x: Tensor, group: Tensor, target: int, alpha: float) -> Parents:
        """Returns columns of x that are all parents of the target, with probability 1 - alpha."""


class CausalParents(ProcedureThreat, kind="causal_parents"):
    """Environments intervene on any variables but the target, which is a linear function of its
    parents plus Gaussian noise that is the same everywhere. A method may then name a variable
    that is no parent with a chance of at most alpha.
    """

    title = "Causal parents"
    metric = "false inclusion rate"
    higher_is_better = False
    budget_label = ""
    ranked_by = ""
    reading = (
        "A report, with no ranking. 'Model rejected' means that no set of parents fits the "
        "assumptions above; 'none' means only that no variable is surely a parent."
    )
    formula = "P(every variable named is a parent) ≥ 1 − alpha"
    assumptions = (
        "The target is linear in its parents, with independent Gaussian noise.",
        "No environment intervenes on the target, and no cause is hidden.",
    )
    takes = ParentFinder
    takes_regression = True

    budgets: list[Any] = Field([], max_length=0)
    """Stays empty: this threat model has no budget."""
    targets: list[str] | None = Field(None, min_length=1)
    """The columns whose parents are sought; null takes each column that may have some."""
    graph: DataPath | None = None
    """A CSV file of the true graph, to score against: a table of 0 and 1 with the variables' names
    along both sides, in which the row causes the column.
    """
    simulations: int = Field(300, ge=1, le=10**6)
    """Fresh draws of `linear_sem` data on which false inclusions and recall are measured."""

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        parents = {"cause": {}, "target": {"cause": 1}, "effect": {"target": 1}}
        shifts = [{}, {"cause": 2}, {"effect": 2}]
        dataset = {"kind": "linear_sem", "parents": parents, "shifts": shifts, "n": 100}
        threat = {"kind": cls.kind, "targets": ["target"]}
        # Here the set {effect} nearly always passes. So whenever the true, empty set is rejected,
        # a false parent is named, and an exact test does that with a chance of nearly alpha.
        tight = {"parents": {"target": {}, "effect": {"target": 3}}, "shifts": [{}, {}], "n": 30}
        runs = (dataset, 100, 0.05), (dataset | tight, 2000, 0.1), (dataset | tight, 500, 1e-4)
        return [
            {"dataset": data, "threat_model": threat | {"simulations": count}, "alpha": alpha}
            for data, count, alpha in runs
        ]

    def check(self, data: Splits, has_features: bool) -> None:
        data = _with_label(data)
        if has_features or len(data.input_names) < 2:
            raise InputError("parents are among a table's two or more columns, with no 'features'.")
        data.require_groups("environments are groups")
        sizes = data.group_sizes()[data.group_sizes() > 0]
        if len(sizes) < 2 or sizes.min() < 2:
            raise InputError("it takes two or more environments, each of two or more rows.")
        self._targets(data)

    def _targets(self, data: Splits) -> list[str]:
        names = {plain(name): name for name in data.input_names}
        for name in self.targets or ():
            if plain(name) not in names:
                message = f"{data.title} has no column '{name}'. It has: {', '.join(names)}."
                raise InputError(message, "targets")
        chosen = [names[plain(name)] for name in self.targets or ()] or data.input_names
        if not self.graph:
            return chosen
        graph = read_graph(self.graph)
        for name in (name for name in chosen if plain(name) not in graph):
            raise InputError(f"{self.graph.name} has no variable '{name}'.", "graph")
        return [name for name in chosen if self.targets or graph[plain(name)]]

    def assess(self, trial: Trial, data: Splits) -> Assessment:
        data, graph = _with_label(data), read_graph(self.graph) if self.graph else {}
        names, alpha = data.input_names, trial.train.alpha
        sem = data.generator if isinstance(data.generator, LinearSem) else None
        rows: list[dict[str, Any]] = []
        refutations = []
        for target in track(self._targets(data), "targets"):
            named, p_value = _ask(trial, data.train, names, target)
            rows.append({"target": target, "parents found": _listed(named), "p-value": p_value})
            if graph:
                rows[-1] |= _scored(named or set(), graph[plain(target)], names)
            if not sem:
                continue
            truth, covered = sem.true_parents(target), not sem.intervened_on(target)
            answers = [
                _ask(trial, sem.draw("simulation", run), names, target)[0]
                for run in range(self.simulations)
            ]
            wrong = sum(not (answer or set()) <= truth for answer in answers)
            recall = (
                fmean(len((a or set()) & truth) / len(truth) for a in answers) if truth else None
            )
            rows[-1] |= {
                "true parents": _listed(truth),
                "assumption": "holds" if covered else "target intervened on",
                "false inclusions": wrong / len(answers),
                "recall": recall,
                "rejected": answers.count(None) / len(answers),
            }
            if covered and lower_bound(np.array(wrong), len(answers), FALSE_ACCUSATION) > alpha:
                refutations.append(
                    f"For {target} it named a variable that is no parent in {wrong} of "
                    f"{len(answers)} simulations, where alpha is {alpha:g}."
                )
        rejected = sum(row["parents found"] == _listed(None) for row in rows)
        caveat = (
            "The model is rejected for every target: the data contradicts the assumptions, so "
            "nothing is claimed about any parent."
        )
        simulated = f" The shares are over {self.simulations:,} fresh simulations." if sem else ""
        report = Report(
            title="Parents of each target",
            caption=f"At alpha = {alpha:g} for each target.{simulated}",
            columns=list(rows[0]),
            units={"p-value": "number"}
            | dict.fromkeys(("false inclusions", "recall", "rejected"), "share"),
            rows=[list(row.values()) for row in rows],
        )
        return Assessment(
            reports=[report],
            caveats=[caveat] if rejected == len(rows) else [],
            refutations=refutations,
            table=pd.DataFrame(rows),
        )


def _with_label(data: Splits) -> Splits:
    """A continuous label is one more variable."""
    if not data.regression:
        return data
    train = replace(data.train, x=torch.cat([data.train.x, data.train.y[:, None]], 1))
    names = [*data.input_names, data.label_name]
    return replace(data, train=train, input_names=names)


def _scored(named: set[str], parents: set[str], names: list[str]) -> dict[str, Any]:
    """Real data may break the assumptions, so a false parent here refutes nothing."""
    truth = {name for name in names if plain(name) in parents}
    return {
        "true parents": _listed(truth),
        "parents not in the table": len(parents) - len(truth),
        "false parents": _listed(named - truth),
        "recall": len(named & truth) / len(truth) if truth else None,
    }


def _ask(
    trial: Trial, split: Split, names: list[str], target: str
) -> tuple[set[str] | None, float | None]:
    assert isinstance(trial.method, ParentFinder) and split.group is not None
    column = names.index(target)
    trial.reseed()
    answer = trial.method.parents(split.x.clone(), split.group.clone(), column, trial.train.alpha)
    others = set(range(len(names))) - {column}
    if not (isinstance(answer, Parents) and set(answer.found or ()) <= others):
        raise ContractError("parents() must give Parents, of columns other than the target")
    named = None if answer.found is None else {names[i] for i in answer.found}
    return named, None if answer.p_value is None else float(answer.p_value)


def _listed(names: set[str] | None) -> str:
    return "model rejected" if names is None else ", ".join(sorted(names)) or "none"
