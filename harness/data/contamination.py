"""Finds what would make a test score too good, or about other classes than were meant."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from scipy.special import bdtrc
from torch import Tensor

from harness.contracts.splits import Split, Splits
from harness.data.texts import is_text
from harness.errors import InputError
from harness.utils.names import plain
from harness.utils.row_hashes import hash_rows

UNLIKELY = 1e-3  # that honest data looks so
FEW = 0.01  # of the test examples: so many copies barely move a score
MANY = 0.25
LEAST_ROWS = 20  # to tell a pattern by
SAMPLED = 2000  # rows, to tell whether they could coincide
# Such as id, PatientID and case_no, but not acid, paid, lipid, steroid, fluid, valid or bid.
IDENTIFIER = re.compile(r".*(?<!ac)(?<!lip)(?<![aoulb])id|.*[\W_](no|nr)|idx|index|key|row|serial")


def repeated_rows(train: Split, test: Split) -> Tensor:
    """Marks the test examples that are training examples."""
    if not (len(train) and len(test)) or train.x.shape[1:] != test.x.shape[1:]:
        return torch.zeros(len(test), dtype=torch.bool)  # or not decoded yet
    repeated = np.isin(test.stored.numpy(), train.stored.numpy())
    if (train.hashes is None) != (test.hashes is None):  # one was converted to the other's form
        repeated |= np.isin(hash_rows(test.x).numpy(), hash_rows(train.x).numpy())
    return torch.from_numpy(repeated)


def check_apart(train: Split, test: Split) -> None:
    """Refuses test examples that are copies of training ones, unless they coincide by nature.

    In honest data, a test example has a twin in the training set as often as a training one does.
    """
    if not (copies := int(repeated_rows(train, test).sum())):
        return
    from scipy.stats import hypergeom  # slow to import

    _, first, counts = np.unique(train.stored.numpy(), return_index=True, return_counts=True)
    twins, share = int(counts[counts > 1].sum()), copies / len(test)
    chance = hypergeom.sf(copies - 1, len(train) + len(test), copies + twins, len(test))
    too_often = chance < UNLIKELY and 1 - share < (1 - FEW) * (1 - twins / len(train))
    same = train.stored.sort().values.equal(test.stored.sort().values)
    if too_often or same or (share > MANY and _never_coincide(train.x, first)):
        raise InputError(
            f"{copies:,} of the {len(test):,} test examples are training examples too, so scores "
            "would be too high. Set 'overlap: drop' to test on the others or, if such examples "
            "recur by nature, 'overlap: keep'."
        )


def _never_coincide(x: Tensor, distinct: np.ndarray) -> bool:
    """Whether equal examples must be copies: images, or rows with two fine-grained columns."""
    if is_text(x) or len(distinct) < LEAST_ROWS:
        return False
    rows = x[torch.from_numpy(distinct[:SAMPLED])].flatten(1)
    values = 1 + (rows.sort(0).values.diff(dim=0) != 0).sum(0)
    return x.ndim == 4 or int((values > 0.9 * len(rows)).sum()) > 1


def check_classes(data: Splits, learned: bool) -> None:
    """Refuses a stray spelling of a class and, if any is `learned`, one that is only tested."""
    names = data.class_names
    train, test = (s.y.bincount(minlength=len(names)).tolist() for s in (data.train, data.test))
    counts = {name: a + b for name, a, b in zip(names, train, test, strict=True) if a + b}
    advice = "Correct those labels, or list the classes to keep under 'classes'."
    for stray, meant in _stray_spellings(counts):
        raise InputError(
            f"the class '{stray}' ({counts[stray]:,} examples) looks like a stray spelling of "
            f"'{meant}' ({counts[meant]:,}). {advice}"
        )
    for name, a, b in zip(names, train, test, strict=True):
        if b and not a and learned and len(data.train):
            raise InputError(
                f"the class '{name}' has {b:,} test examples and no training example, so no "
                f"method could learn it. {advice}"
            )


def _stray_spellings(counts: dict[str, int]) -> Iterator[tuple[str, str]]:
    """Pairs that differ only in punctuation or, if one is ten times as rare, by one letter."""
    bare, near = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for name in sorted(counts, key=counts.__getitem__, reverse=True):
        letters = re.sub(r"""(?<=[a-z])[ _-](?=[a-z])|^['"]|['".,;]+$""", "", text := plain(name))
        yield from ((name, other) for other in bare[letters] if plain(other) != text)
        bare[letters].append(name)
        # Grades such as AA and II are not misspelt.
        words = (w for w in re.finditer("[a-z]{3,}", text) if set(w[0]) - {w[0][0], *"ivx"})
        cut = {text[:at] + text[at + 1 :] for word in words for at in range(*word.span())}
        for variant in cut | {text}:
            yield from ((name, o) for o in near[variant] if 10 * counts[name] <= counts[o])
            near[variant].append(name)


def gives_class_away(name: str, cells: "pd.Series[str]", y: Tensor) -> bool:
    """Whether a column numbers the rows or their owners, and neighbours in it share a class."""
    if len(cells) < LEAST_ROWS or not cells.head(100).str.fullmatch(r"[0-9]+(\.0*)?").all():
        return False
    values = pd.to_numeric(cells, errors="coerce").to_numpy(float)
    distinct = np.unique(values)
    if IDENTIFIER.fullmatch(name):
        numbers = len(distinct) >= max(LEAST_ROWS, len(values) / 20)
    else:
        in_order = len(np.unique(np.sign(np.diff(values)))) == 1
        numbers = len(distinct) == len(values) and (
            in_order or np.median(np.diff(distinct)).item() == 1
        )
    if not numbers:
        return False
    # Ties are shuffled, or the file's own order would count.
    labels = y.numpy()[np.lexsort((np.random.default_rng(0).random(len(values)), values))]
    alike, chance = (labels[1:] == labels[:-1]).sum(), ((np.bincount(labels) / len(y)) ** 2).sum()
    clear = alike / (len(y) - 1) - chance > 0.2 * (1 - chance)
    runs = len(y) - alike == len(np.unique(labels)) > 1  # sorted by class
    return bool(runs or (clear and bdtrc(alike - 1, len(y) - 1, chance) < UNLIKELY))
