"""A network that trains in a moment, for the `example` settings of methods that need one."""

TINY_MLP = {"kind": "mlp", "hidden": [8], "train": {"kind": "standard", "epochs": 5, "lr": 0.05}}
