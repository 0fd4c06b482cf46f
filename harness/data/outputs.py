"""The outputs of a user's own model on source and target examples, read from an .npz file."""

import torch
from torch import Tensor

from harness.contracts.splits import UNKNOWN, Split, Splits
from harness.data.arrays import Archive, Array, inputs_of
from harness.data.dataset import DataPath, Dataset


class StoredOutputs(Dataset, kind="outputs"):
    """A trained model's source_features, source_logits, source_labels, target_features and
    target_logits, and target_labels if there are any. An input is its features, then its logits.
    """

    test_only = True

    path: DataPath
    """The .npz file with those arrays, beside the suite or in HARNESS_DATA_DIR."""

    def read(self) -> Splits:
        file = Archive(self.path)
        sides = {
            side: [file[f"{side}_{name}"] for name in ("features", "logits")]
            for side in ("source", "target")
        }
        for features, logits in sides.values():
            for array in (features, logits):
                if array.values.ndim != 2 or not array.values.size:
                    raise array.error(f"has shape {array.values.shape}. Give it a row per example.")
            if len(logits.values) != len(features.values):
                raise logits.error(f"and {features.name} must have equally many rows.")
            if logits.values.shape[1] < 2:
                raise logits.error("needs a column per class. Turn a single logit t into (0, t).")
        for ours, theirs in zip(*sides.values(), strict=True):
            if ours.values.shape[1] != theirs.values.shape[1]:
                raise theirs.error(f"and {ours.name} must have equally many columns.")

        n_classes = sides["source"][1].values.shape[1]
        x_source, x_target = (
            torch.cat([inputs_of(array).double() for array in arrays], 1)
            for arrays in sides.values()
        )
        source = Split.of(x_source, _labels(file["source_labels"], len(x_source), n_classes))
        labels = torch.full((len(x_target),), UNKNOWN)
        if "target_labels" in file:
            labels = _labels(file["target_labels"], len(x_target), n_classes)
        names, target = list(map(str, range(n_classes))), Split.of(x_target, labels)
        return Splits(self.path.name, names, source[:0], target, reserved=source, shifted=True)


def _labels(array: Array, count: int, n_classes: int) -> Tensor:
    if array.values.shape not in ((count,), (count, 1)):
        raise array.error(
            f"has shape {array.values.shape}. Give one label for each of {count} rows."
        )
    labels = inputs_of(array).flatten()
    if not torch.isin(labels, torch.arange(n_classes)).all():
        raise array.error(f"must be whole numbers from 0 to {n_classes - 1}: the logits' columns.")
    return labels.long()
