"""Film reviews, each with an edit that reverses its sentiment, as their authors published them."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from harness.contracts.splits import Splits
from harness.data.dataset import DataPath, Dataset, in_data_dir
from harness.data.sheet import Sheet
from harness.data.table import Tabular
from harness.data.table_keys import File


class CounterfactualImdb(Dataset, kind="counterfactual_imdb"):
    """Film reviews that crowd workers edited as little as they could to reverse the sentiment
    (Kaushik et al., 2020). The test examples are the 488 edits of the official test pairs.
    """

    path: DataPath | None = None
    """The folder with train_paired.tsv and test_paired.tsv; null is
    HARNESS_DATA_DIR/counterfactual_imdb.
    """
    train: Literal["originals", "both"] = "originals"
    """Trains on the originals, with the classes as groups, or on both versions, as two groups."""

    def read(self) -> Splits:
        folder = self.path or in_data_dir(Path("counterfactual_imdb"))
        pairs = Pairs(
            path=folder / "train_paired.tsv",
            test=folder / "test_paired.tsv",
            name=f"Counterfactual IMDB: {self.train} → edits",
            separator="\t",
            text="text",
            label="sentiment",
            group=["version" if self.train == "both" else "sentiment"],
            together="batch_id",
        )
        return replace(pairs.read(), shifted=True)


class Pairs(Tabular):
    def _sheet(self, own: File) -> Sheet:
        """The second review of a pair is the edit."""
        sheet = super()._sheet(own)
        edited = sheet.column("batch_id").duplicated()
        sheet.cells["version"] = edited.map({True: "edited", False: "original"})
        if own.path == self.test:
            return sheet.where(edited.to_numpy())
        return sheet if "version" in self.group else sheet.where(~edited.to_numpy())
