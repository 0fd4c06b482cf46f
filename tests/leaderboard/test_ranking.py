import math

import pytest

from harness.leaderboard.export import as_latex, as_markdown
from harness.results.ranking import ranks


def test_equal_scores_share_a_rank_and_none_has_none():
    scores = [(0.3, 1), None, (0.1 + 0.2, 1), (math.inf, 0), (0.3, 2), (0, 0)]
    assert ranks(scores) == [2, None, 2, 5, 4, 1]


@pytest.mark.parametrize("form", [as_markdown, as_latex])
def test_text_tables_keep_every_row_and_parse_no_numbers(form):
    text = form([{"a": "1e3", "b": "007"}, {"a": "\x01", "b": "1.50"}])
    assert all(cell in text for cell in ("1e3", "007", "1.50"))
