"""Keeps a user's text text in XML, CSV, Markdown and LaTeX."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

CONTROL = re.compile("[\\x00-\\x08\\x0b\\x0c\\x0e-\\x1f\\x7f\\ud800-\\udfff\\ufffe\\uffff]")
NEGATIVE = re.compile(r"-\d+(\.\d+)?")
# pdfLaTeX knows accented Latin letters, and no mathematics.
SYMBOLS = {
    **{"±": r"\pm", "→": r"\to", "−": "-", "≈": r"\approx", "≤": r"\le", "≥": r"\ge"},
    **{"ℓ": r"\ell", "∞": r"\infty", "‖": r"\|", "√": r"\surd", "∈": r"\in", "λ": r"\lambda"},
    **{c: "\\" + unicodedata.name(c).split()[-1].lower() for c in "αβγδεζηθκμνξπρστφχψω"},
    **{c: "\\" + unicodedata.name(c).split()[-1].title() for c in "ΓΔΘΠΣΦΨΩ"},
}
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"–": "--", "\ufffd": "?"}
    | {character: f"${symbol}$" for character, symbol in SYMBOLS.items()}
)


def printable(value: Any) -> Any:
    """Replaces the control characters in a text, which XML and LaTeX do not allow."""
    return (
        type(value)(CONTROL.sub("\ufffd", value))
        if isinstance(value, str) and CONTROL.search(value)
        else value
    )


def csv_line(values: Iterable[object]) -> str:
    def cell(value: object) -> object:
        if isinstance(value, dict | tuple):
            return json.dumps(value)
        # A spreadsheet would run text that starts like a formula.
        risky = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
        return f"'{value}" if risky and not NEGATIVE.fullmatch(str(value)) else printable(value)

    text = io.StringIO()
    csv.writer(text).writerow(map(cell, values))
    line = text.getvalue().removesuffix("\r\n")
    return "" if line == '""' else line


def latex_text(text: str) -> str:
    return str(printable(" ".join(text.split()))).translate(LATEX)


def markdown_text(text: str) -> str:  # an underscore inside a word needs no escape
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
