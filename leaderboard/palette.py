"""Colours for rows, after Okabe and Ito's and Tol's palettes for colour-blind readers."""

from dataclasses import dataclass, field

# (on a light page, on a dark one)
COLOURS = [
    ("#0072b2", "#56a8e8"),
    ("#d55e00", "#f5853a"),
    ("#009e73", "#2fc79b"),
    ("#cc79a7", "#e59bc4"),
    ("#d99a00", "#f0c24b"),
    ("#332288", "#9d8cff"),
    ("#56b4e9", "#b3e2fb"),
    ("#882255", "#d9568f"),
    ("#858a2c", "#b6bb57"),
    ("#3d424b", "#d5d9e0"),
    ("#8c510a", "#c9965a"),
    ("#aa4499", "#d878c8"),
]
GREY = "grey"


@dataclass
class Palette:
    """Assigns colours to a board's rows. Once the colours run out, rows are grey."""

    given: dict[str, str] = field(default_factory=dict)

    def colour(self, name: str) -> str:
        number = len(self.given)
        return self.given.setdefault(name, f"c{number}" if number < len(COLOURS) else GREY)
