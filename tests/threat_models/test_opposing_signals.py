import pytest
import torch
from torch import nn

from harness.methods.full_batch.optimisers import Adam, GradientDescent, Sam
from harness.results.publishing import published_record
from harness.threat_models.opposing_signals.display import charts
from harness.threat_models.opposing_signals.landscape import Landscape
from harness.threat_models.opposing_signals.trajectory import Trajectory, train


def squared(network, x, y):
    return Landscape(network.double(), x.double(), lambda out: (out[:, 0] - y).square() / 2)


def oracle(lr, steps=40):
    """Five points (10, +1), five (10, -1) and ninety (0, 0). A second input is always 0."""
    y = torch.tensor([1.0] * 5 + [-1] * 5 + [0] * 90)
    network = nn.Linear(2, 1, bias=False)
    nn.init.constant_(network.weight, 0.01)
    landscape = squared(network, torch.stack([10 * y.abs(), 0 * y], 1), y)
    return Trajectory(*train(GradientDescent(lr=lr), landscape, steps, 3), burn_in=0, share=0.05)


@pytest.mark.parametrize("lr", [0.19, 0.21])
def test_the_exact_oracle_decays_or_grows_about_2_over_lr(lr):
    run = oracle(lr)
    assert list(run.sharpness.values()) == pytest.approx([10] * 3)
    assert {frozenset(rows.tolist()) for rows in run.groups} == {
        frozenset(range(5)),
        frozenset(range(5, 10)),
    }
    weights = 0.01 * (1 - 10 * lr) ** torch.arange(41, dtype=torch.float64)
    torch.testing.assert_close(run.losses[:, 0], (10 * weights - 1) ** 2 / 2, rtol=1e-5, atol=1e-7)
    assert run.rises == (40 if GradientDescent(lr=lr).edge() < 10 else 0)
    assert run.correlation < -0.9


def test_a_steady_fall_is_no_swing():
    steps = torch.arange(20.0)[:, None]
    losses = 100 - steps * torch.arange(20) + (-1) ** steps * torch.tensor([0.3, -0.2] + [0] * 18)
    run = Trajectory(losses, {0: 9, 6: 9, 7: 1, 19: 3}, burn_in=2, share=0.05)
    assert [rows.tolist() for rows in run.groups] == [[0], [1]]
    assert run.swings[:, 0].abs().tolist() == pytest.approx([0.6] * 16, abs=1e-4)
    assert run.late_sharpness == 2


def test_lanczos_against_a_dense_hessian_whose_largest_magnitude_is_negative():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    x, y = torch.randn(30, 3), torch.randn(30)
    landscape = Landscape(network.double(), x.double(), lambda out: -(out[:, 0] - y).square())
    for weights in (landscape.start, 3 * landscape.start.flip(0)):
        hessian = torch.autograd.functional.hessian(lambda w: landscape.losses(w).mean(), weights)
        spectrum = torch.linalg.eigvalsh(hessian)
        assert -spectrum[0] > spectrum[-1]
        assert landscape.sharpness(weights) == pytest.approx(float(spectrum[-1]), rel=1e-4)


def test_first_steps_by_hand():
    def first(method):
        return next(method.descend(torch.tensor([3.0, 4]), lambda w: 2 * w)).tolist()

    assert first(GradientDescent(lr=0.1)) == pytest.approx([2.4, 3.2])
    assert first(Sam(lr=0.1, rho=5)) == pytest.approx([1.8, 2.4])
    assert first(Adam(lr=0.1)) == pytest.approx([2.9, 3.9])


def test_a_long_line_keeps_both_sides_of_its_swing():
    run = oracle(0.2, steps=600)
    line = charts(run, run, 10)[1].chart.series[0]
    assert len(line.x) <= 300 and set(line.y[-20:]) == {0.405, 0.605}


def run(project, *methods, threat="", dataset="{kind: planted_outliers}", hidden="[32, 32]"):
    threat = f"{{kind: opposing_signals, network: {{kind: mlp, hidden: {hidden}}}, {threat}}}"
    return project.run(*methods, dataset=dataset, threat_model=threat)


def test_planted_outliers_are_found_and_the_control_reaches_the_edge_too(project):
    assert run(project, "{kind: gradient_descent, lr: 0.2}", threat="probes: 7").exit_code == 0
    [found] = project.figures()
    for side in ("", ", control"):
        assert found[f"Late sharpness{side}"] == pytest.approx(10, abs=1)
        assert found[f"Correlation{side}"] < -0.98
    assert found["Precision"] > 0.45 and found["Precision, control"] < 0.3
    assert found["Amplitude on the planted"] > 2 * found["Amplitude on the planted, control"]
    assert "2 / lr</text>" in project.page() and "Ranking" not in project.page()


def test_images_are_shown_but_never_packed_and_divergence_is_named(project):
    methods = "{kind: adam}", "{kind: gradient_descent, lr: 1000}"
    threat = "steps: 30, burn_in: 5, probes: 2, loss: squared"
    data = "{kind: blobs, n: 60, n_classes: 3, shape: [1, 4, 4]}"
    result = run(project, *methods, threat=threat, dataset=data, hidden="[]")
    assert result.exit_code == 1 and "Lower the learning rate" in result.stdout
    assert project.page().count("data:image/png") == 6 and "2 / lr</text>" not in project.page()
    record = project.results().records[0]
    assert not any(exhibit.pictures for exhibit in published_record(record).summary.exhibits)
    table = project.results().store.examples(record.key)
    assert table["group"].value_counts().to_dict() == {"": 54, "A": 3, "B": 3}


@pytest.mark.parametrize(
    ("threat", "cause"), [("steps: 50", "burn_in"), ("steps: 1000000", "subsample")]
)
def test_bad_input_names_its_cause(project, threat, cause):
    result = run(project, "{kind: adam}", threat=threat)
    assert result.exit_code == 2 and cause in result.stderr
