import numpy as np
import pytest
import torch

from harness import check_plugin
from harness.threat_models import LinfBall, Norm
from support import harness

THREAT = "{kind: linf_ball, budgets: [2/255, 0.05, 0.2]}"

WRONG = """
    @register("wrong", certifies=[LinfBall])
    class Wrong(LinearBounds):
        'Claims too much.'

        def fit(self, train):
            model = super().fit(train)
            radii = model.radii
            model.radii = lambda x, prediction, norm: RADII
            if not HOOKS:
                model.predict = lambda x: model.graph(x).argmax(1)
                model.tolerance, model.scores = lambda x: 0 * x[:, 0], lambda x: None
            return model
    """


def row(kind, halfspace):
    return f"{{kind: {kind}, network: {halfspace.NETWORK}}}"


def true_radii(halfspace):
    """By bisection on the worst corner of each clipped cube."""
    x, low, high = halfspace.x.double(), torch.zeros(12, 1), torch.ones(12, 1)
    side = halfspace.signed(halfspace.x).sign()[:, None]
    for _ in range(24):
        corner = (x - (middle := (low + high) / 2) * side * halfspace.normal.sign()).clamp(0, 1)
        stays = halfspace.signed(corner.float())[:, None] * side > 0
        low, high = middle.where(stays, low), high.where(stays, middle)
    return low[:, 0].numpy()


def test_budgets_may_be_fractions(halfspace):
    assert LinfBall(budgets=["8/255", "1 / 2", 0]).budgets == [0, 8 / 255, 0.5]
    for budget in ("8/0", "a/b", "1/2/3", "-1/2"):
        result = halfspace.run(threat_model=f"{{kind: linf_ball, budgets: [{budget}]}}")
        assert result.exit_code == 2 and "budgets" in result.stderr


def test_certificates_and_attacks_meet_at_the_clipped_boundary(halfspace):
    kinds = "interval_bounds", "linear_bounds", "milp", "undefended"
    assert halfspace.run(*(row(k, halfspace) for k in kinds), threat_model=THREAT).exit_code == 0
    truth = true_radii(halfspace)
    unclipped = halfspace.distance / float(halfspace.normal.abs().sum())
    assert (truth > 1.02 * unclipped).any(), "clipping matters here"
    for kind in kinds:
        attacked = halfspace.column("attacked_radius", method=kind)
        audited = ~np.isnan(attacked)
        assert audited.sum() == 4 and attacked[audited] == pytest.approx(truth[audited], rel=0.002)
        if kind != "undefended":
            assert halfspace.column("certified_radius", method=kind) == pytest.approx(
                truth, rel=1e-3
            )


def test_an_l2_certificate_does_not_count_here(halfspace):
    assert halfspace.run(row("lipschitz_margin", halfspace), threat_model=THREAT).exit_code == 0
    assert {each["certified"] for each in halfspace.rows()} == {None}


@pytest.mark.parametrize(
    ("radii", "hooks"),
    [("1.02 * radii(x, prediction, norm)", True), ("radii(x, prediction, Norm(2))", False)],
)
def test_a_false_radius_is_refuted_and_fails_the_check(halfspace, radii, hooks):
    plugins = halfspace.plugin(WRONG.replace("RADII", radii).replace("HOOKS", str(hooks)))
    result = halfspace.run(row("wrong", halfspace), threat_model=THREAT, plugins=plugins)
    assert result.exit_code == 1 and halfspace.rows()[0]["status"] == "refuted"
    assert any("soundness" in fault for fault in check_plugin(halfspace.folder / "plugin.py"))


def test_the_distance_to_a_plane_inverts_the_fall():
    torch.manual_seed(0)
    weight, x = torch.randn(50, 6).double(), torch.rand(6).double()
    for norm in (Norm(2), Norm(torch.inf), Norm(torch.inf, (0, 1))):
        for radius in (0.01, 0.3):
            found = norm.distance(norm.fall(weight, x, radius), weight, x)
            assert found.tolist() == pytest.approx([radius] * 50)
    assert norm.distance(weight.abs().sum(1), weight, x).isinf().all()


@pytest.mark.parametrize("ball", ["linf_ball", "l2_ball"])
@pytest.mark.parametrize(
    ("library", "attack"),
    [("foolbox", "foolbox"), ("pyautoattack", "{kind: autoattack, parts: [apgd-ce, fab-t]}")],
)
def test_the_libraries_attacks_find_witnesses(halfspace, monkeypatch, ball, library, attack):
    pytest.importorskip(library)
    monkeypatch.setattr("harness.threat_models.ball.adversary.Perturber.attack", lambda *_: [])
    images = {k: v.reshape(-1, 1, 4, 4) for k, v in halfspace.arrays.items() if k[0] == "x"}
    halfspace.save(**images)
    keys = {"threat_model": f"{{kind: {ball}, budgets: [0.9]}}", "audit": "{examples: 2}"}
    result = halfspace.run(row("linear_bounds", halfspace), attacks=f"[{attack}]", **keys)
    assert result.exit_code == 0 and "failed" not in result.stdout
    assert 0.6 < halfspace.rows()[0]["tightness"] <= 1


def test_an_unknown_foolbox_attack_is_refused(halfspace):
    pytest.importorskip("foolbox")
    result = halfspace.run(attacks="[{kind: foolbox, name: PGDD}]")
    assert result.exit_code == 2 and "no 'PGDD'" in result.stderr


def test_the_witness_is_shown_clipped(halfspace):
    assert halfspace.run(row("undefended", halfspace), threat_model=THREAT).exit_code == 0
    assert "Largest changes" in halfspace.row_pages()
    assert "ℓ∞ ball" in harness("results", halfspace.out).stdout + halfspace.page()


def test_a_huge_input_cannot_excuse_a_false_radius(halfspace):
    weight = halfspace.normal.clone()
    weight[0] = 0
    halfspace.save_weights(weight, halfspace.offset + halfspace.normal[0] / 2)
    for name in ("x_train", "x_test"):
        halfspace.arrays[name][:, 0] = 50_000
    halfspace.save()
    source = WRONG.replace("RADII", "0.3 + radii(x, prediction, norm)").replace("HOOKS", "True")
    keys = {
        "threat_model": THREAT.replace("}", ", range: null}"),
        "plugins": halfspace.plugin(source),
    }
    halfspace.run(row("wrong", halfspace), row("linear_bounds", halfspace), **keys)
    wrong, honest = halfspace.rows(budget=0.05)
    assert "Rescale" in wrong["message"] and "Rescale" not in honest["message"]
