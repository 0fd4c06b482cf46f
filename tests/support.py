"""Brute-force oracles, and a folder in which to run suites as a user would."""

import itertools
import json
import re
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from typer.testing import CliRunner

from harness import Data, Inputs, Method
from harness.cli import app
from harness.results.standings import standings
from harness.results.store import open_results
from harness.threat_models import LabelFlips
from harness.utils.plugins import load_installed

THREAT = LabelFlips(budgets=[0])
ROOT = Path(__file__).parents[1]


def blocks(page, language):
    """The code in a page of the manual."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def training_data(method, x, y, n_classes, seed=0, **fields):
    prepared = method.seeded_prepare(Inputs(x=x, n_classes=n_classes, seed=seed))
    return Data(x=x, y=y, n_classes=n_classes, seed=seed, prepared=prepared, **fields)


def fitted(method, x, y, n_classes, **fields):
    return method.seeded_fit(training_data(method, x, y, n_classes, **fields))


def blobs(n, n_classes=3, d=5, spread=1.0, seed=0):
    generator = torch.Generator().manual_seed(seed)
    y = torch.randperm(n, generator=generator) % n_classes
    x = spread * torch.randn(n, d, generator=generator) + 3 * torch.eye(n_classes, d)[y]
    return x, y


def tiny_problem(seed, n, d=2):
    """Small integers, so that duplicates, zero vectors and exact ties are common."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randint(-2, 3, (n + 5, d), generator=generator).double()
    return x[:n], torch.cat([x[n:], x[:1], torch.zeros(1, d)])


class Enumeration:
    """A method fitted on every labelling of a tiny training set."""

    def __init__(self, method, x, test, n_classes):
        self.labellings = torch.tensor(list(itertools.product(range(n_classes), repeat=len(x))))
        self.distances = (self.labellings[:, None] != self.labellings).sum(2)
        self.train = training_data(method, x, self.labellings[0], n_classes)
        self.models = [method.seeded_fit(replace(self.train, y=y)) for y in self.labellings]
        self.predictions = torch.stack([model.predict(test) for model in self.models])
        self.test, self.n_classes = test, n_classes

    def claims(self):
        return [model.certify(self.test, THREAT) for model in self.models]

    def true_radii(self, predictions=None):
        """Per labelling and test point: one less than the fewest flips to another answer."""
        predictions = self.predictions if predictions is None else predictions
        differs = predictions[:, None] != predictions
        beyond = self.labellings.shape[1] + 1
        return torch.where(differs, self.distances[:, :, None], beyond).amin(1) - 1

    def smoothed(self, q):
        """Per labelling, test point and class: the exact chance of that prediction under noise."""
        kept = self.labellings.shape[1] - self.distances.double()
        noise = (1 - q) ** kept * (q / (self.n_classes - 1)) ** self.distances.double()
        outcomes = torch.nn.functional.one_hot(self.predictions, self.n_classes).double()
        return torch.einsum("ab,btc->atc", noise, outcomes)


@dataclass
class Project:
    """A suite on a small `arrays` file; each key of the suite takes one line, in this order."""

    folder: Path

    def __post_init__(self):
        self.out = self.folder / "results"
        self.suite = self.folder / "suite.yaml"
        (x, y), (x_test, y_test) = blobs(60), blobs(12, seed=1)
        self.arrays = {"x_train": x, "y_train": y, "x_test": x_test, "y_test": y_test}
        self.arrays = {name: values.numpy() for name, values in self.arrays.items()}
        self.save()

    def save(self, **changes):
        arrays = {k: v for k, v in (self.arrays | changes).items() if v is not None}
        np.savez(self.folder / "data.npz", **arrays)

    def plugin(self, source, name="plugin.py"):
        header = (
            "import torch\nfrom dataclasses import replace\nfrom harness import *\n"
            "from harness.methods import *\nfrom harness.threat_models import *\n"
        )
        for method in built_in_methods():  # those that the source builds on
            if re.search(rf"\b{method.__name__}\b", source):
                header = f"from {method.__module__} import {method.__name__}; {header}"
        (self.folder / name).write_text(header + textwrap.dedent(source))
        return f"[{name}]"

    def write(self, *methods, **keys):
        keys = {
            "name": "demo",
            "dataset": "{kind: arrays, path: data.npz}",
            "threat_model": "{kind: label_flips, budgets: [0, 2, 5]}",
            "audit": "{examples: 6}",
        } | keys
        lines = [f"{key}: {value}" for key, value in keys.items()]
        lines += ["methods:", *(f"  - {method}" for method in methods or ["{kind: exact_ridge}"])]
        self.suite.write_text("\n".join(lines) + "\n", encoding="utf-8")

    def run(self, *methods, flags=(), **keys):
        self.write(*methods, **keys)
        return self.rerun(*flags)

    def rerun(self, *flags):
        return harness("run", self.suite, "--out", self.out, *flags)

    def verified(self, *flags):
        entry = self.folder / "entry"
        assert harness("submit", self.suite, "--results", self.out, "--out", entry).exit_code == 0
        listed = "--verified-list", self.folder / "verified.json"
        return harness("verify", entry, "--suite", self.suite, *listed, *flags)

    def rows(self, *flags, **wanted):
        rows = json.loads(harness("results", self.out, "--format", "json", *flags).stdout)
        return [row for row in rows if wanted.items() <= row.items()]

    def figures(self):
        rows = standings(self.results())
        return [{name: cell.value for name, cell in row.figures.items()} for row in rows]

    def results(self):
        [results] = open_results(self.out)
        return results

    def page(self, name="demo"):
        return (self.out / "site" / "boards" / f"{name}.html").read_text(encoding="utf-8")

    def row_pages(self):
        pages = (self.out / "site" / "boards" / "demo").glob("*.html")
        return "".join(page.read_text(encoding="utf-8") for page in pages)

    def snapshot(self):
        files = (path for path in self.out.rglob("*") if path.is_file())
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def harness(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


class Halfspace(Project):
    """Points in [0, 1]^d, and a checkpoint of the linear network whose boundary labels them."""

    NETWORK = "{kind: mlp, hidden: [], checkpoint: linear.pt}"

    def __post_init__(self, d=16):
        super().__post_init__()
        generator = torch.Generator().manual_seed(0)
        self.normal = torch.nn.functional.normalize(torch.randn(d, generator=generator), dim=0)
        self.offset = -self.normal.sum() / 2
        x = torch.rand(400, d, generator=generator)
        x = x[self.signed(x).abs() > 0.1]
        self.x, self.distance = x[:12], self.signed(x[:12]).abs().double().numpy()
        y = (self.signed(x) > 0).long()
        self.arrays = {"x_train": x[12:], "y_train": y[12:], "x_test": x[:12], "y_test": y[:12]}
        self.save()
        self.save_weights(self.normal, self.offset)

    def signed(self, x):
        return x @ self.normal + self.offset

    def save_weights(self, weight, bias, name="linear.pt"):
        weights = {"1.weight": torch.stack([-weight, weight]), "1.bias": torch.stack([-bias, bias])}
        torch.save(weights, self.folder / name)

    def smoothing(self, more="n: 2000", kind="gaussian_smoothing", network=NETWORK):
        return f"{{kind: {kind}, sigma: 0.25, network: {network}, {more}}}"

    def write(self, *methods, **keys):
        threat = "{kind: l2_ball, budgets: [0.1, 0.3, 0.5]}"
        keys = {"threat_model": threat, "audit": "{examples: 4, queries: 300}"} | keys
        super().write(*methods or [self.smoothing()], **keys)

    def column(self, name, **wanted):
        return np.array([row[name] for row in self.rows("--examples", **wanted)], dtype=float)


def spurious(sizes=(1900, 100, 100, 1900), seed=0):
    """x = (y + N(0, 1), a + N(0, 0.25)), in four groups (y, a). The best linear rule has 0.841."""
    generator = torch.Generator().manual_seed(seed)
    group = torch.repeat_interleave(torch.tensor(sizes))
    signs = 2 * torch.stack([group // 2, group % 2], 1) - 1
    noise = torch.randn(len(group), 2, generator=generator, dtype=torch.float64)
    return signs + noise * torch.tensor([1, 0.5]), group // 2, group


class Grouped(Project):
    """The spurious-correlation data under the subpopulation hull."""

    def __post_init__(self):
        super().__post_init__()
        splits = {"train": spurious((380, 40, 40, 380)), "test": spurious((150,) * 4, seed=1)}
        self.arrays = {
            f"{name}_{split}": column.numpy()
            for split, columns in splits.items()
            for name, column in zip(("x", "y", "group"), columns, strict=True)
        }
        self.save()

    def write(self, *methods, **keys):
        keys = {"threat_model": "{kind: subpopulation_hull, budgets: [0, 1]}"} | keys
        super().write(*methods or ["{kind: erm}"], **keys)


class Latent(Project):
    """A small latent Gaussian world under interventions."""

    def write(self, *methods, world="mode: population", threat="budgets: [0, 3, 9]", **keys):
        world = f"{{kind: latent_gaussian, d_e: 8, environments: 5, n_test: 500, {world}}}"
        threat = f"{{kind: interventions, draws: 5000, {threat}}}"
        keys = {"dataset": world, "threat_model": threat} | keys
        super().write(*methods or ["{kind: erm}"], **keys)


def bumps(count, seed, shift=0.0):
    """Three classes in six dimensions, each marked twice. A shift moves the second marks."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(count) % 3
    x = torch.randn(count, 6, generator=generator) + 2.5 * torch.eye(3).repeat(1, 2)[y]
    return x + shift * torch.tensor([0, 0, 0, 1.0, -1, 0]), y


class Shifted(Project):
    """The bumps in two training domains, and a third to test on."""

    DATA = "{kind: arrays, path: data.npz, target_share: 0.25}"

    def __post_init__(self):
        super().__post_init__()
        (x, y), (x_test, y_test) = bumps(1200, 0), bumps(800, 1, shift=2)
        group = torch.arange(1200) // 600
        x[:, 3:5] += (group[:, None] - 0.5) * torch.tensor([1, -1])
        arrays = {"x_train": x, "y_train": y, "group_train": group, "x_test": x_test}
        arrays |= {"y_test": y_test, "group_test": torch.full((800,), 2)}
        self.arrays = {name: values.numpy() for name, values in arrays.items()}
        self.save()

    def write(self, *methods, threat="kind: latent_shift, budgets: [0, 1, 2]", **keys):
        keys = {"dataset": self.DATA, "threat_model": f"{{{threat}}}"} | keys
        super().write(*methods or ["{kind: erm}"], **keys)


def built_in_methods():
    """But for `given_logits` and `fitted`, which need a file."""
    load_installed()
    own = [method for method in Method.kinds.values() if method.__module__.startswith("harness.")]
    return sorted(
        (m for m in own if m.kind not in ("given_logits", "fitted")), key=lambda method: method.kind
    )
