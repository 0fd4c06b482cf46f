"""Finds the settings, nearest to a method's own, at which it runs quickly on a small problem."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pydantic import BaseModel

from harness.contracts.checks import Keys
from harness.contracts.method import Method
from harness.errors import InputError
from harness.submitting.check_suite import CheckSuite

GROWTH = 4  # of a size, in one step from the example's value towards the wanted one
QUICK = 0.03  # processor seconds to fit, predict and certify. A check does so some hundred times.
OWN_NETWORK = 0.5  # the same, with the submitted network
SLOW = 1.0  # the same, for a method that has certified nothing at quicker settings


class SettingsSearch:
    def __init__(self, method: type[Method]) -> None:
        self.method = method
        self.too_slow: set[str] = set()  # networks, as JSON

    def runnable(
        self, offered: Iterable[Keys], settings: Keys, patient: bool = False
    ) -> Iterator[CheckSuite]:
        """The suites that the method runs on. Of those that differ only in shape, just the first.

        If `patient`, its sizes grow until it certifies something, even if that makes it slow.
        """
        done = []
        for keys in offered:
            problem = keys | {"dataset": keys["dataset"] | {"shape": None}}
            if problem not in done and (suite := self.nearest(keys, settings, patient)):
                done.append(problem)
                yield suite

    def nearest(self, keys: Keys, settings: Keys, patient: bool = False) -> CheckSuite | None:
        """Sets the method up as near to `settings`, or else its defaults, as runs in good time."""
        method, fields = self.method, self.method.model_fields
        required = {name for name, field in fields.items() if field.is_required()}
        defaults = {n: fields[n].default for n in method.example if n in fields.keys() - required}
        wanted = {n: v for n, v in defaults.items() if isinstance(v, int | float | str | dict)}
        wanted |= settings
        chosen = small_settings(method, wanted)
        if not (suite := self._built(keys, chosen)):
            # Keep every setting that does run, as a mistake may lie behind any of them.
            preferred, chosen = chosen, {n: chosen[n] for n in required & chosen.keys()}
            chosen |= method.example
            if chosen == preferred or not (suite := self._built(keys, chosen)):
                return None
            for name, value in preferred.items():
                changed = chosen | {name: value}
                if changed != chosen and (better := self._built(keys, changed)):
                    suite, chosen = better, changed
        if not (last := suite.dry_run) or last.positive is None:
            return suite
        for name, own in wanted.items():
            for value in self._networks(name, chosen.get(name), own):
                limit = max(OWN_NETWORK, 3 * last.seconds)
                better = self._built(keys, chosen | {name: value}, limit)
                if better and better.dry_run and better.dry_run.seconds <= limit:
                    suite, chosen, last = better, chosen | {name: value}, better.dry_run
                    break
                self.too_slow |= {json.dumps(value)} if better else set()
        quick = max(QUICK, 1.5 * last.seconds)
        for name in (name for name, value in method.example.items() if type(value) is int):
            goal = wanted.get(name, GROWTH**2 * method.example[name])
            while type(goal) is int and chosen[name] < goal:
                larger = chosen | {name: min(GROWTH * max(chosen[name], 1), goal)}
                limit = max(quick, SLOW) if patient and not last.positive else quick
                better = self._built(keys, larger)
                if not (better and better.dry_run and better.dry_run.seconds <= limit):
                    break
                suite, chosen, last = better, larger, better.dry_run
        return suite

    def _networks(self, name: str, small: object, own: object) -> Iterator[Keys]:
        """The submitted one with the example's training, and then only its preprocessing."""
        if not (isinstance(small, dict) and isinstance(own, dict)):
            return
        family = self.method.model_fields[name].annotation
        shared = family.model_fields if isinstance(family, type(BaseModel)) else {}
        if family is not Method:  # whose settings are small already
            training = {key: value for key, value in small.items() if isinstance(value, dict)}
            preprocessing = {key: value for key, value in own.items() if key in shared}
            options = own | training, small | preprocessing | training
            yield from (o for o in options if o != small and json.dumps(o) not in self.too_slow)

    def _built(
        self, keys: Keys, settings: Keys, patience: float | None = None
    ) -> CheckSuite | None:
        with suppress(InputError):
            if (
                suite := CheckSuite.first(self.method, [keys], settings, patience=patience)
            ).dry_run:
                return suite
        return None


def small_settings(method: type[Method], settings: Keys) -> Keys:
    """The settings, with the class's `example` in place of larger sizes, networks and files."""
    small = dict(method.example)
    for name, value in settings.items():
        field, kind = method.model_fields.get(name), isinstance(value, dict) and value.get("kind")
        if field and field.annotation is Method and kind in Method.kinds:  # a wrapped method
            small[name] = small_settings(Method.kinds[kind], value)
        elif type(value) is int and type(small.get(name)) is int:
            small[name] = min(value, small[name])
        elif not isinstance(small.get(name), dict):
            small[name] = value
    return small
