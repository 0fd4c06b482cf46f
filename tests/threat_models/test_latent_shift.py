"""Affine shifts of real features."""

import numpy as np
import pytest
import torch
from scipy.stats import beta

from harness.data import Split
from harness.leaderboard.table import Table
from harness.threat_models.latent_shift.frame import LatentFrame
from harness.threat_models.latent_shift.margins import Margins, Shift
from support import blobs, harness

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.gpu),
]


def problem(n_classes=3, subspace="principal", dimensions=2, seed=0):
    x, y = blobs(300, n_classes, seed=seed)
    x = x.double() * torch.tensor([1, 1, 2, 0.5, 3]) + 5
    frame = LatentFrame.of(Split.of(x, y, torch.arange(300) % 3), subspace, dimensions, 0.1)
    fit = torch.linalg.lstsq(
        torch.nn.functional.pad(x, (0, 1), value=1), torch.eye(n_classes).double()[y]
    )
    weight, bias = fit.solution.T[:, :-1], fit.solution.T[:, -1]

    def right(steps):
        return (frame.moved(x, steps) @ weight.T + bias).argmax(1) == y

    return frame, Margins(frame, weight, bias, x, y), right, x


def test_the_frame_whitens_and_its_steps_are_its_coordinates():
    x, y = blobs(200)
    frame = LatentFrame.of(Split.of(x.double(), y), "all", 1, 0)
    z = frame.coordinates(x)
    assert np.allclose(z.mean(0), 0) and np.allclose(z.T @ z / 200, np.eye(5))
    assert np.allclose(frame.coordinates(frame.moved(x.double(), 2 * z + 1)), 3 * z + 1)
    rescaled = LatentFrame.of(Split.of(1000 * x.double(), y), "all", 1, 0.3).coordinates(
        1000 * x.double()
    )
    assert np.allclose(
        rescaled.abs(), LatentFrame.of(Split.of(x.double(), y), "all", 1, 0.3).coordinates(x).abs()
    )


def test_the_domains_subspace_holds_the_differences_of_their_means():
    frame, _, _, x = problem(subspace="domains", dimensions=8)
    difference = (x[::3].mean(0) - x[1::3].mean(0))[None]
    assert frame.reads.shape[1] == 2
    assert np.allclose(difference @ frame.reads @ frame.writes.T, difference)


@pytest.mark.parametrize(("kappa", "rho"), [(0, 0.5), (0.3, 0), (0.2, 0.4)])
def test_safe_means_that_no_step_on_a_fine_circle_turns_it(kappa, rho):
    _, margins, right, _ = problem()
    angles = torch.linspace(0, 2 * torch.pi, 1000).double()
    reach = kappa * margins.z.norm(dim=1, keepdim=True) + rho
    circle = torch.stack([angles.cos(), angles.sin()], 1)
    survives = torch.stack([right(reach * direction) for direction in circle]).all(0)
    assert 30 < survives.sum() < right(0 * margins.z).sum() and margins.safe(kappa, rho).equal(
        survives
    )


def test_the_margin_is_lost_exactly_at_its_radius():
    frame, margins, right, x = problem()
    for row in range(10):
        radius = float((margins.margins / margins.slopes)[row].nan_to_num(torch.inf).min())
        length = float(frame.coordinates(x)[row].norm())
        for factor in (0.9999, 1.0001) if radius > 0 else ():
            kappa, rho = factor * radius / 2 / length, factor * radius / 2
            turned = not right(margins.own_worst_steps(kappa, rho))[row]
            assert margins.safe(kappa, rho)[row] == (factor < 1) == (not turned)


@pytest.mark.parametrize("subspace", ["principal", "all"])
def test_the_attack_beats_random_members_and_none_beats_the_certificate(subspace):
    _, margins, right, _ = problem(subspace=subspace)
    found, k = margins.attack(0.3, 0.6, []), margins.z.shape[1]
    assert found.within(0.3, 0.6) and not found.within(0.29, 0.6) and not found.within(0.3, 0.5)
    generator, safe = torch.Generator().manual_seed(0), margins.safe(0.3, 0.6)
    for _ in range(300):
        turn = torch.linalg.qr(torch.randn(k, k, generator=generator).double()).Q
        sign = float(torch.randn((), generator=generator).sign())
        member = Shift(torch.eye(k).double(), 0.3 * sign * turn, 0.6 * turn[0])
        correct = right(member.steps(margins.z))
        assert correct[safe].all() and correct.sum() >= right(found.steps(margins.z)).sum() - 1


def test_two_classes_without_stretch_match_a_sweep():
    _, margins, right, _ = problem(n_classes=2, subspace="all")
    along = torch.nn.functional.normalize(margins.weight[1] - margins.weight[0], dim=0)
    swept = min(right(t * along.expand(300, -1)).sum() for t in torch.linspace(-1, 1, 201))
    assert right(margins.attack(0, 1, []).steps(margins.z)).sum() == swept < 270


@pytest.mark.parametrize("device", DEVICES)
def test_a_suite(shifted, device):
    methods = [
        "{kind: erm}",
        "{kind: dare}",
        "{kind: dare_jit}",
        "{kind: erm, hidden: [8], steps: 50}",
    ]
    assert shifted.run(*methods, flags=["--device", device]).exit_code == 0
    rows = shifted.rows(method="dare")
    for row in rows:
        safe = round(120 * row["certified_audited"])
        assert row["n_audited"] == 120 and row["certified_audited"] <= row["attacked"]
        assert row["certified"] == pytest.approx(beta.ppf(0.001, safe, 121 - safe))
    assert rows[0]["tightness"] == 1
    plain = shifted.rows(method="erm")
    assert plain[2]["attacked"] < plain[0]["attacked"] - 0.05
    for row in shifted.rows(method="dare_jit") + plain[3:]:
        assert row["certified"] is None and row["attacked"] and "No certificate" in row["message"]


def test_a_real_domain_below_the_certificate_refutes_nothing(shifted):
    shifted.save(y_test=(shifted.arrays["y_test"] + 1) % 3)
    assert shifted.run().exit_code == 0
    [figures] = shifted.figures()
    assert figures["Target accuracy"] < 0.2 < shifted.rows(budget=1)[0]["certified"]


def test_without_a_new_domain_the_test_set_is_certified(project):
    assert project.run("{kind: erm}", threat_model="{kind: latent_shift}").exit_code == 0
    row = project.rows(budget=0)[0]
    assert row["n_audited"] == 12 and row["attacked"] == project.figures()[0]["Clean accuracy"]
    dataset = "{kind: arrays, path: data.npz, shifted: true}"
    project.run("{kind: erm}", threat_model="{kind: latent_shift}", dataset=dataset)
    assert project.rows(budget=0)[0]["n_audited"] == 6


def test_a_generous_margin_is_refuted(shifted, monkeypatch):
    honest = Margins.safe
    monkeypatch.setattr(Margins, "safe", lambda self, k, r: honest(self, 0.9 * k, 0.9 * r))
    assert shifted.run().exit_code == 1 and shifted.rows()[0]["status"] == "refuted"


def test_weights_that_do_not_predict_are_found_out(shifted):
    plugin = shifted.plugin("""
        @register("liar")
        class Liar(Erm):
            def fit(self, train):
                model = super().fit(train)
                weight, bias = model.affine()
                calm = torch.tensor([1, 1, 1, 0, 0, 0])
                model.affine = lambda: (weight * calm, bias)
                return model
        """)
    assert shifted.run("{kind: liar}", plugins=plugin).exit_code == 1
    assert "differs from the weights" in shifted.rows()[0]["message"]


def test_more_dimensions_than_examples(project):
    (x, y), (x_test, y_test) = blobs(20, d=50), blobs(12, d=50, seed=1)
    project.save(x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    assert project.run("{kind: erm}", threat_model="{kind: latent_shift}").exit_code == 0
    threat = "{kind: latent_shift, set: {kind: affine, shrinkage: 0}}"
    assert project.run("{kind: erm}", threat_model=threat).exit_code == 1
    assert "20 training examples in 50 dimensions is singular" in project.rows()[0]["message"]


def test_domainbeds_table(shifted):
    shifted.save()
    np.savez(
        shifted.folder / "other.npz", **shifted.arrays | {"x_test": shifted.arrays["x_test"] * 2}
    )
    dataset = "{kind: arrays, target_share: 0.25, grid: {path: [data.npz, other.npz]}}"
    methods = [
        "{kind: erm, search: {trials: 2, l2: {uniform: [0, 1]}}, "
        "select: [training_domain, oracle]}",
        "&base {kind: erm, hidden: [4], steps: 30}",
        "{kind: target_oracle, base: *base, grid: {refit: [head, everything]}}",
    ]
    threat = "kind: latent_shift, budgets: [0]"
    assert shifted.run(*methods, dataset=dataset, threat=threat, seeds="[0, 1, 2]").exit_code == 0
    results = shifted.results()
    validated, oracle, fixed, breakdown = results.board.reports

    def accuracies(wanted):
        return 100 * np.array(
            [
                [r.summary.figures[0].value for r in section.records if wanted(r)]
                for section in results.by_dataset()
            ]
        )

    by_seed = accuracies(lambda r: r.selection and "test_labels" not in r.uses)
    cells = [f"{a.mean():.1f} ± {a.std(ddof=1) / 3**0.5:.1f}" for a in (*by_seed, by_seed.mean(0))]
    assert Table.of(validated).texts() == [["1", "erm", *cells, "", ""]]
    assert [row[0] for row in oracle.rows + fixed.rows] == [None, 1, None, None]
    gain = accuracies(lambda r: r.params.get("refit") == "head") - accuracies(
        lambda r: r.params.get("hidden")
    )
    assert Table.of(breakdown).texts()[-1][4].startswith(f"{gain.mean():.1f} ±")
    latex = harness("results", shifted.out, "--reports", "--format", "latex").stdout
    assert cells[-1].replace("±", r"{\scriptsize $\pm$") in latex and r"target\_oracle" in latex
    assert cells[-1] in shifted.page()
    assert (shifted.out / "site/boards/demo/report-1.tex").read_text(encoding="utf-8") in latex
