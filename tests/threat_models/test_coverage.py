"""A target from inside a set gives its budget back, and one with altered labels is not covered."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from harness import load_results, run_suite
from harness.threat_models.latent_shift.frame import LatentFrame, transport
from harness.threat_models.subpopulation_hull.mixtures import Cvar, Kl, Simplex, TotalVariation
from support import harness

HULL = "{kind: subpopulation_hull, source_share: 0.4, budgets: [0, 1]}"
AFFINE = "{kind: affine, rho: 0.4, subspace: all, shrinkage: 0, source_share: 0.4}"
LATENT = f"{{kind: latent_shift, set: {AFFINE}}}"
NEW_DOMAIN = "{kind: arrays, path: data.npz, shifted: true}"


def people(shares, n, seed):
    """The label is easy to tell in group 0, and harder in the others."""
    stream = np.random.default_rng(seed)
    group, y = stream.choice(len(shares), n, p=shares), stream.integers(2, size=n)
    signal = (2 * y - 1) * np.array([2.5, 1.5, 1])[group]
    return stream.standard_normal((n, 2)) + np.outer(signal, [1, 0]), y, group


def covering(project, target, threat):
    splits = {"train": people([0.6, 0.3, 0.1], 6000, 0), "test": target}
    project.arrays = {
        f"{name}_{split}": column
        for split, columns in splits.items()
        for name, column in zip(("x", "y", "group"), columns, strict=True)
    }
    project.save()
    assert project.run("{kind: erm}", dataset=NEW_DOMAIN, threat_model=threat).exit_code == 0
    [record] = project.results().records
    assert record.verdict.status == "ok"  # whatever the outcome
    [found] = record.summary.coverage
    return found


def altered(target):
    x, y, group = target
    return x, np.where(np.arange(len(y)) % 5 < 3, 1 - y, y), group


def test_a_mixture_gives_its_budget_back(project):
    target = people([0.3, 0.15, 0.55], 4000, 1)  # half of the population is replaced by group 2
    found = covering(project, target, HULL)
    low, high = found.budget.interval
    assert low < 0.52 and high > 0.5 and high - low < 0.15 and found.outcome == "covered"
    assert 0 < found.observed.value - found.certified.value < 0.08
    missed = covering(project, altered(target), HULL)
    assert missed.outcome == "not covered" and missed.budget == found.budget
    assert missed.certified == found.certified and "changed by -4" in missed.left_out


def test_each_set_needs_the_budget_of_its_formula():
    base, mixture, names = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.2, 0.6]), list("abc")
    wanted = {
        Simplex(): 1 - (mixture / base).min(),
        Cvar(): 1 - (base / mixture).min(),
        TotalVariation(): np.abs(mixture - base).sum() / 2,
        Kl(): mixture @ np.log(mixture / base),
    }
    for kind, budget in wanted.items():
        assert kind.needed(base, mixture, names) == pytest.approx(budget, abs=1e-6)
    assert Cvar().needed(np.array([0.5, 0.5, 0]), mixture, names) == np.inf


@pytest.mark.parametrize(("stretch", "move", "budget"), [(0, 0.3, 0.75), (0.15, 0.1, 0.6)])
def test_an_affine_shift_gives_its_budget_back(project, stretch, move, budget):
    x, y, group = people([0.6, 0.3, 0.1], 8000, 1)
    scale = x.std(0)  # the columns are uncorrelated, so this whitens them
    target = (x / scale * [1, 1 + stretch] + [move, 0]) * scale, y, group
    found = covering(project, target, LATENT)
    low, high = found.budget.interval
    assert low <= budget <= high and high - low < 0.45 and found.outcome == "covered"
    assert "holds 100%" in found.left_out
    assert covering(project, altered(target), LATENT).outcome == "not covered"


def test_a_bound_of_nothing_is_called_vacuous(project):
    x, y, group = people([0.6, 0.3, 0.1], 500, 1)
    assert covering(project, (x + np.array([0, 40]), y, group), LATENT).outcome == "vacuous"


def test_the_transport_map_gives_the_targets_moments():
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(500, 3, generator=generator).double() for _ in range(2))
    source, target = a @ torch.randn(3, 3, generator=generator).double(), b * 2 + 1
    matrix, offset = transport(source, target)
    moved = source + source @ matrix.T + offset
    assert moved.mean(0).allclose(target.mean(0)) and matrix.allclose(matrix.T, atol=1e-6)
    assert moved.T.cov().allclose(target.T.cov(), atol=1e-5)


def test_the_share_of_a_shift_that_the_subspace_sees():
    source = torch.randn(20_000, 4, generator=torch.Generator().manual_seed(0)).double()
    frame = LatentFrame(
        source[0] * 0, torch.eye(4)[:, :1].double(), source[:4], torch.eye(4).double()
    )
    target = source + torch.tensor([1, 0, 3, 0])
    assert frame.share_seen(source, target) == pytest.approx(0.1, abs=0.005)


@pytest.fixture
def sites(project):
    x, y, group = people([0.4, 0.3, 0.3], 2000, 0)
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y, "site": np.array([*"pqr"])[group]})
    table.to_csv(project.folder / "sites.csv", index=False)
    table[table["site"] != "r"].to_csv(project.folder / "old.csv", index=False)
    table[table["site"] == "r"].to_csv(project.folder / "new.csv", index=False)
    return table


@pytest.mark.parametrize(
    "threat",
    [
        "{kind: subpopulation_hull, budgets: [0, 1]}",
        "{kind: interventions, environments: {p: 0, q: 1, r: 1}, budgets: [0, 1]}",
    ],
)
def test_training_groups_are_certified_when_another_is_held_out(project, sites, threat):
    dataset = "{kind: table, path: sites.csv, label: y, group: site, test_group: r}"
    assert project.run("{kind: erm}", dataset=dataset, threat_model=threat).exit_code == 0
    first, last = project.rows()
    assert 0.9 < first["certified"] < first["attacked"] and 0.7 < last["certified"] < 0.9
    if "hull" in threat:
        assert [each["outcome"] for each in first["coverage"]] == ["outside the set"]
        assert set(last["witness"]["mixture"]) == {"p", "q"}
    assert project.verified("--recompute").exit_code == 0


def test_a_fitted_model_is_not_certified_on_rows_that_it_may_have_seen(project, sites):
    model = LogisticRegression().fit(sites[["a", "b"]], sites["y"])
    for unseen in (True, False):  # into one folder, so the first must not be reused
        keys = f"path: old.csv, test: new.csv, label: y, group: site, unseen: {unseen}"
        threat = "{kind: subpopulation_hull, budgets: [0]}"
        project.write(
            "{kind: fitted, object: model}", dataset=f"{{kind: table, {keys}}}", threat_model=threat
        )
        run_suite(project.suite, out=project.out, objects={"model": model})
        [row] = load_results(project.out).to_dict("records")
        assert ("may have been fitted on the source" in row["message"]) != unseen
        assert pd.isna(row["certified"]) != unseen
        assert bool(project.results().records[0].summary.reports) == unseen


def test_the_site_shows_real_shifts(project):
    found = covering(project, altered(people([0.3, 0.15, 0.55], 1000, 1)), HULL)
    site = project.out / "site"
    [board] = (path.read_text("utf-8") for path in site.glob("boards/*.html"))
    assert "Does it cover the real shift?" in board
    assert f"the real target: {found.budget.value:.3g}" in board
    page = (site / "shifts.html").read_text("utf-8")
    assert f"needs {found.budget}; certified <b>{found.certified}</b>" in page
    assert "0 of 1 rows covered" in page and "shifts.html" in (site / "index.html").read_text(
        "utf-8"
    )
    assert "not covered" in harness("results", project.out).stdout
    assert harness("pack", project.out, "--out", project.folder / "packed").exit_code == 0
    assert "not covered" in harness("results", project.folder / "packed").stdout
