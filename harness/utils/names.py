"""Names that look alike and are meant alike, and names that stand for a missing value."""

import re
import unicodedata
from collections.abc import Collection

# As pandas, R, SQL, SAS, Stata and spreadsheets write it.
MISSING = {
    *("?", "-", "--", ".", "—", "–", "n/a", "n.a.", "na", "nan", "nat", "none", "null"),
    *("<na>", "<null>", "(null)", "\\n", "#n/a", "#na", "#div/0!", "#name?", "#null!", "#num!"),
    *("#ref!", "#value!"),
}


def visible(name: str) -> str:
    """The name as it looks: with composed accents, plain letters and no invisible characters."""
    if not name.isascii():
        shown = (letter for letter in name if unicodedata.category(letter) != "Cf")
        name = unicodedata.normalize("NFKC", "".join(shown)).replace("−", "-")
    return " ".join(name.split())


def plain(name: object) -> str:
    """The name as it looks, in lower case. Columns and classes are matched by this."""
    return visible(str(name)).casefold()


def category(value: str, decimal: str = ".") -> str:
    """One spelling for a value, so that 1, +1 and 1.0 are one category, as are .5 and 0.50."""
    value = visible(value)
    found = re.fullmatch(rf"\+?(-?)([0-9]*)(?:[{decimal}]([0-9]+))?", value)
    if not (found and (found[2] or found[3])):
        return value
    whole, fraction = found[2] or "0", (found[3] or "").rstrip("0")
    if not fraction:
        return whole if whole == "0" else found[1] + whole
    return f"{found[1]}{whole}{decimal}{fraction}"


def missing_among(names: Collection[str]) -> list[str]:
    """Those of a column's values that look like markers. Beside a plus, a minus is a value."""
    markers = MISSING - {"-"} if "+" in names else MISSING
    return [name for name in names if name.casefold() in markers]
