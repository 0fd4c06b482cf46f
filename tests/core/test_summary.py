import math

import pandas as pd
import pytest
import torch
from scipy.stats import binom

from harness import Assessment, Split, Splits
from harness.audit.summary import summarise
from harness.threat_models import LabelFlips
from harness.utils.intervals import clopper_pearson, median_ranks

NAN = math.nan


def table(*rows):
    columns = ["label", "prediction", "certified_radius", "attacked_radius", "searched"]
    return pd.DataFrame(rows, columns=columns)


def tally(budgets, examples):
    split = Split.of(torch.zeros(len(examples), 1), torch.tensor(examples["label"]))
    data = Splits("", ["a", "b"], split[:0], split)
    return summarise(LabelFlips(budgets=budgets), Assessment(table=examples), data)


def test_a_table_worked_by_hand():
    summary = tally(
        [0, 9, 10],
        table(
            (0, 0, 9, 10, True),
            (0, 0, 4, 10, True),
            (0, 0, 6, NAN, True),  # searched in vain
            (0, 0, 20, NAN, False),
            (0, 1, 50, 51, True),  # wrong, however stable
            (0, -1, NAN, NAN, False),
        ),
    )
    assert [p.certified for p in summary.points] == [4 / 6, 2 / 6, 1 / 6]
    assert [p.certified_audited for p in summary.points] == [3 / 4, 1 / 4, 0]
    assert [p.attacked for p in summary.points] == [3 / 4, 3 / 4, 1 / 4]
    assert [figure.value for figure in summary.figures] == pytest.approx(
        [4 / 6, 7 / 18, 6, 7 / 18, 0.5]
    )
    assert (summary.n_audited, summary.figures[-1].note) == (4, "witnesses for 2 of 3")


def test_the_worst_class_is_named():
    rows = [(0, 0, 9, NAN, False), (1, 1, 4, NAN, False), (1, 0, 9, NAN, False)]
    worst = tally([0, 5], table(*rows)).figures[3]
    assert (worst.name, worst.value, worst.note) == ("Worst class", 0.25, "b")


def test_no_median_below_half_accuracy():
    rows = [(0, 0, 9, NAN, False), (0, 1, 9, NAN, False), (0, 1, 9, NAN, False)]
    assert tally([0], table(*rows)).figures[2].value is None
    assert tally([0], table(*rows[:2])).figures[2].value == 9


def test_intervals_have_their_closed_forms():
    assert clopper_pearson(10, 10) == pytest.approx((0.025**0.1, 1))
    assert clopper_pearson(0, 10) == pytest.approx((0, 1 - 0.025**0.1))
    assert median_ranks(5) is None
    assert median_ranks(100) == (39, 60)
    assert binom.cdf(39, 100, 0.5) <= 0.025 < binom.cdf(40, 100, 0.5)
