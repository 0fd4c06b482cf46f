"""Finds the rows that cannot be told apart from a better one."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

from harness.results.records import Interval


def first_ties(
    intervals: Sequence[Interval],
    higher_is_better: bool,
    differ: Callable[[int, int], bool] = lambda *_: False,
) -> Iterator[int | None]:
    """For each row of a ranking, yields the place of the best one that it is tied with.

    Rows whose intervals are apart differ in any test. For others, `differ` may know more.
    """
    sign = -1 if higher_is_better else 1
    ends = [sorted(sign * end for end in interval) for interval in intervals]  # more is worse
    worst: list[float] = []  # of the rows so far, so this never falls
    for place, (best, own_worst) in enumerate(ends):
        near = range(bisect_left(worst, best), place)
        yield next((p for p in near if ends[p][1] >= best and not differ(p, place)), None)
        worst.append(max([own_worst, *worst[-1:]]))
