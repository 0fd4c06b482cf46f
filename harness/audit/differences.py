"""Where a submitted summary differs from one that was counted or computed again."""

from collections.abc import Callable, Iterator
from typing import Any

from harness.results.records import Summary


def differences(
    claimed: Summary, found: Summary, tolerance: Callable[[float], float], reports: bool = True
) -> list[str]:
    """Lists where two summaries differ in what a board shows. Numbers get a tolerance."""
    unshown: dict[str, Any] = dict.fromkeys(
        ("exhibits", "examples", "diagnostics", "influences"), True
    )
    unshown |= {end: {"__all__": {"witness"}} for end in ("points", "curve")}
    if not reports:  # near a threshold, rounding could change their words
        unshown |= {"reports": True, "coverage": {"__all__": {"outcome", "left_out"}}}
    ours, theirs = (dict(_leaves(each.model_dump(exclude=unshown))) for each in (claimed, found))
    if ours.keys() != theirs.keys():
        return [f"its {min(ours.keys() ^ theirs.keys())} is missing or out of place"]

    def agree(own: object, value: object) -> bool:
        if isinstance(own, int | float) and isinstance(value, int | float):
            return abs(own - value) <= tolerance(value)
        return own == value

    return [
        f"{name} is {_shown(ours[name])}, but {_shown(value)}"
        for name, value in theirs.items()
        if not agree(ours[name], value)
    ]


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{name} {key}".strip())
    elif isinstance(value, list | tuple):
        for place, item in enumerate(value, start=1):
            label = item.get("name", item.get("budget", "")) if isinstance(item, dict) else ""
            suffix = f" ({label})" if label != "" and not isinstance(label, dict) else ""
            yield from _leaves(item, f"{name} {place}{suffix}")
    else:
        yield name, value


def _shown(value: object) -> str:
    return (
        f"{value:.6g}" if isinstance(value, float) else "absent" if value is None else repr(value)
    )
