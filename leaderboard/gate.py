"""Requirements on a report's figures, such as `worst_group.certified>=0.7`."""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, get_args

from harness.errors import InputError, suggest
from harness.leaderboard.figures import Threat

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    **{">=": operator.ge, "<=": operator.le, "==": operator.eq, "!=": operator.ne},
    **{">": operator.gt, "<": operator.lt},
}
TRUTHS = {"true": True, "false": False}
NAMED_IN = {"worst_threat": "threats", "worst_group.name": "groups", "worst_class.name": "classes"}


@dataclass(frozen=True)
class Requirement:
    text: str
    path: str
    comparison: str
    wanted: str

    @classmethod
    def parse(cls, text: str) -> Self:
        # The last comparison counts, as a group may be named "<30".
        if not (parts := re.fullmatch(r"(.*[^<>=!])(>=|<=|==|!=|>|<)([^<>=!]+)", text.strip())):
            raise InputError(
                f"--require '{text}': write a path, a comparison and a value, in quotes, as in "
                "'worst_group.certified>=0.7'."
            )
        path = re.sub(r"\[(-?\d+)\]", r".\1", parts[1].strip())
        requirement = cls(text, path, parts[2], parts[3].strip())
        if requirement.comparison not in ("==", "!="):
            requirement._number()
        return requirement

    def check(self, figures: dict[str, Any]) -> tuple[bool, Any]:
        """Whether it holds, and the figure. One that is missing is None, and never passes."""
        if (found := self._find(figures, self.path)) is None:
            return False, None
        wanted: Any = self.wanted
        if isinstance(found, bool | str):
            wanted = TRUTHS.get(wanted.lower()) if isinstance(found, bool) else wanted
            if wanted is None or self.comparison not in ("==", "!="):
                raise self._error(f"it is {found!r}. Compare it with its like, by == or !=.")
            # Under !=, a misspelt value would always pass.
            if (known := self._choices(figures)) and wanted not in known:
                raise self._error(f"it is never '{wanted}'. {suggest(wanted, known)}")
        else:
            wanted = self._number()
        return COMPARISONS[self.comparison](found, wanted), found

    def _choices(self, figures: dict[str, Any]) -> list[str]:
        if self.path.startswith("threats.") and self.path.endswith(".status"):
            return list(get_args(Threat.model_fields["status"].annotation))
        return list(figures.get(NAMED_IN.get(self.path, ""), ()))

    def _find(self, within: Any, path: str) -> Any:
        if not path and isinstance(within, dict | list):
            inner = list(within)[:1] if isinstance(within, dict) else [0]
            if within:
                raise self._error(f"that is no single figure. Go on, as in '.{inner[0]}'.")
        if not path or within in (None, [], {}):
            return None if within in ([], {}) else within
        if not isinstance(within, dict | list):
            raise self._error(f"there is nothing under it, so no '{path}'.")
        if isinstance(within, list):
            within = {str(place): within[place] for place in range(-len(within), len(within))}
        # A name may hold dots, so the longest that fits is taken.
        for key in sorted(within, key=len, reverse=True):
            if f"{path}.".startswith(f"{key}."):
                return self._find(within[key], path[len(key) + 1 :])
        step = path.partition(".")[0]
        raise self._error(f"the report has no '{step}' there. {suggest(step, within)}")

    def _number(self) -> float:
        try:
            number = float(self.wanted.removesuffix("%"))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise self._error(f"'{self.wanted}' is no number.")
        return number / 100 if self.wanted.endswith("%") else number

    def _error(self, cause: str) -> InputError:
        return InputError(f"--require '{self.text}': {cause}")
