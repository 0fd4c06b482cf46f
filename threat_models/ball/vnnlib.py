"""Robustness properties in VNN-LIB 1.0 files, as VNN-COMP lists them."""

import csv
import gzip
import re
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from harness import DataPath, Dataset, InputError, Split, Splits, suggest

UNKNOWN = -2
MOST_CLAUSES = 10_000
SUPPORTED = "Only a box of inputs, and comparisons of two outputs, can be read."

Clause = list[tuple[int, int]]  # all of Y_a >= Y_b


@dataclass(frozen=True)
class Property:
    """No input in a box may give outputs that meet any of the clauses."""

    name: str
    low: Tensor
    high: Tensor
    clauses: list[Clause]
    n_outputs: int

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = path.read_bytes()
            text = (gzip.decompress(content) if path.suffix == ".gz" else content).decode(
                "utf-8-sig"
            )
            return cls._parse(path.name, _expressions(re.sub(r";[^\r\n]*", "", text)))
        except (IndexError, OSError, RecursionError, TypeError, ValueError) as error:
            raise InputError(f"{path} cannot be read: {error}. {SUPPORTED}", "path") from error

    @classmethod
    def _parse(cls, name: str, commands: list[Any]) -> Self:
        declared = [command[1] for command in commands if command[0] == "declare-const"]
        size, outputs = (sum(own.startswith(letter) for own in declared) for letter in ("X_", "Y_"))
        low, high, clauses = [-torch.inf] * size, [torch.inf] * size, [Clause()]
        for command in commands:
            if command[0] not in ("assert", "declare-const"):
                raise ValueError(f"it has the command '{command[0]}'")
            cases = _cases(command[1]) if command[0] == "assert" else [[]]
            for larger, smaller in cases[0] if len(cases) == 1 else ():
                if larger.startswith("X_"):
                    low[int(larger[2:])] = max(low[int(larger[2:])], float(smaller))
                elif smaller.startswith("X_"):
                    high[int(smaller[2:])] = min(high[int(smaller[2:])], float(larger))
            if len(cases) == 1:
                cases = [[pair for pair in cases[0] if "X_" not in (pair[0][:2], pair[1][:2])]]
            own = [[(_output(a, outputs), _output(b, outputs)) for a, b in case] for case in cases]
            clauses = _conjoin(clauses, own)
        lows, highs = (torch.tensor(ends, dtype=torch.float64) for ends in (low, high))
        if not (size and (highs - lows).isfinite().all() and (lows <= highs).all()):
            raise ValueError("some input lacks a lower or an upper bound, or has them crossed")
        if not (clauses and all(clauses)):
            raise ValueError("it does not say which outputs are unsafe")
        return cls(name, lows, highs, clauses, outputs)

    @property
    def label(self) -> int:
        """The class that must win, if the property names just one."""
        beaten = {b for clause in self.clauses for _, b in clause}
        return beaten.pop() if len(beaten) == 1 else UNKNOWN

    def excess(self, scores: Tensor) -> Tensor:
        """For each row and clause, a number that is at least 0 if the scores meet the clause."""
        leads = ([scores[:, a] - scores[:, b] for a, b in clause] for clause in self.clauses)
        return torch.stack([torch.stack(own).amin(0) for own in leads], 1)

    def holds_if_winning(self, winner: int) -> bool:
        """Whether it holds if this class has the only largest score in the whole box."""
        return all(any(b == winner != a for a, b in clause) for clause in self.clauses)


def _expressions(text: str) -> list[Any]:
    stack: list[list[Any]] = [[]]
    for token in re.findall(r"[()]|[^\s()]+", text):
        if token == "(":
            stack.append([])
        elif token != ")":
            stack[-1].append(token)
        elif len(stack) > 1:
            stack[-2].append(stack.pop())
        else:
            raise ValueError("a bracket closes that never opened")
    if len(stack) > 1:
        raise ValueError("a bracket never closes")
    return stack[0]


def _cases(formula: list[Any]) -> list[list[tuple[str, str]]]:
    """As a disjunction of conjunctions, of pairs of which the first is at least the second."""
    operator, *parts = formula
    if operator in (">=", "<="):
        a, b = ("".join(p) if p[:-1] == ["-"] else p for p in parts)  # (- 1) is a number
        if not (isinstance(a, str) and isinstance(b, str)):
            raise ValueError("it has arithmetic")
        return [[(a, b) if operator == ">=" else (b, a)]]
    if operator == "or":
        return [case for part in parts for case in _cases(part)]
    if operator != "and":
        raise ValueError(f"it has the operator '{operator}'")
    return reduce(_conjoin, map(_cases, parts), [[]])


def _conjoin(first: list[list[Any]], second: list[list[Any]]) -> list[list[Any]]:
    """The cases in which one case of each holds."""
    if len(first) * len(second) > MOST_CLAUSES:
        raise ValueError(f"it has over {MOST_CLAUSES:,} cases")
    return [one + other for one, other in product(first, second)]


def _output(name: str, count: int) -> int:
    if not (re.fullmatch(r"Y_\d+", name) and int(name[2:]) < count):
        raise ValueError(f"it has '{name}' where a declared output is expected")
    return int(name[2:])


@dataclass(frozen=True)
class Instances:
    network: Path
    properties: list[Property]


class VnnLib(Dataset, kind="vnnlib"):
    """The properties that a VNN-COMP benchmark lists. Each of its networks gives a data set."""

    test_only = True

    path: DataPath
    """The list of instances: a CSV file with a network and a property on each line."""
    network: str | None = None
    """The one network whose properties are read, as the list names it; null takes each in turn."""

    def variants(self) -> list[Self]:
        names = [self.network] if self.network else self._listed()
        return [self.model_copy(update={"network": name}) for name in names]

    def read(self) -> Splits:
        listed = self._listed()
        if (name := self.network or next(iter(listed))) not in listed:
            raise InputError(f"it lists no network '{name}'. {suggest(name, listed)}", "network")
        network = self._file(name)
        properties = [Property.read(self._file(own)) for own in dict.fromkeys(listed[name])]
        if len({(len(each.low), each.n_outputs) for each in properties}) > 1:
            raise InputError(f"the properties of {name} differ in their numbers of variables.")
        centres = torch.stack([(each.low + each.high) / 2 for each in properties])
        test = Split.of(centres, torch.tensor([each.label for each in properties]))
        classes = list(map(str, range(properties[0].n_outputs)))
        stated = [part for p in properties for part in (p.name, p.low, p.high, p.clauses)]
        data = Splits(network.name, classes, test[:0], test, identity=(network, *stated))
        return replace(data, generator=Instances(network, properties))

    def _listed(self) -> dict[str, list[str]]:
        listed: dict[str, list[str]] = {}
        try:
            lines = filter(str.strip, self.path.read_text("utf-8-sig").splitlines())
            for network, own, *_ in filter(any, csv.reader(lines)):
                listed.setdefault(network.strip(), []).append(own.strip())
            next(iter(listed))
        except (OSError, StopIteration, ValueError, csv.Error) as error:
            message = f"{self.path} is no list of networks and properties ({error!r:.80})."
            raise InputError(message, "path") from error
        return listed

    def _file(self, name: str) -> Path:
        """A property may be compressed, although the list does not say so."""
        for path in (self.path.parent / name, self.path.parent / f"{name}.gz"):
            if path.is_file():
                return path
        raise InputError(f"{self.path} lists {name}, which is not beside it.", "path")
