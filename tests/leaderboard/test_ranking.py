import math
from dataclasses import dataclass

import pytest

from harness.leaderboard.export import as_latex, as_markdown
from harness.results.ranking import Contender, rank


@dataclass(eq=False)
class Entrant(Contender):
    score: tuple | None = None
    interval: tuple = (-math.inf, math.inf)
    stands_out: bool = False

    def differs_from(self, other):
        return self.stands_out


def test_equal_scores_share_a_rank_and_none_has_none():
    lines = list(map(Entrant, [(0.3, 1), None, (0.1 + 0.2, 1), (math.inf, 0), (0.3, 2), (0, 0)]))
    rank(lines, higher_is_better=False)
    assert [line.rank for line in lines] == [2, None, 2, 5, 4, 1]


def test_a_tie_is_with_the_best_row_that_no_test_tells_apart():
    lines = [Entrant((sum(ends),), ends) for ends in [(8, 12), (7, 9), (6, 8.5), (0, 1)]]
    assert [line.tied_with for line in rank(lines, True)] == [None, 1, 1, None]
    lines[0].stands_out = True
    assert [line.tied_with for line in rank(lines, True)] == [None, None, 2, None]


@pytest.mark.parametrize("form", [as_markdown, as_latex])
def test_text_tables_keep_every_row_and_parse_no_numbers(form):
    text = form([{"a": "1e3", "b": "007"}, {"a": "\x01", "b": "1.50"}])
    assert all(cell in text for cell in ("1e3", "007", "1.50"))
