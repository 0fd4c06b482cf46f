import itertools
import math

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

from harness import Data, Network, Task
from harness.methods.propagation import linear_bounds, milp
from harness.methods.propagation.interval_bounds import IntervalModel, IntervalTraining
from harness.methods.propagation.intervals import propagate
from harness.methods.propagation.linear_bounds import LinearBoundsModel, Relaxed
from harness.methods.propagation.lipschitz_margin import LipschitzModel
from harness.methods.propagation.relu_network import as_graph
from harness.threat_models import L2Ball, LinfBall, Norm

L2, LINF = L2Ball(budgets=[0.0]), LinfBall(budgets=[0.0], range=None)
CLIPPED = LinfBall(budgets=[0.0], range=(-1, 1))


def exact(graph):
    return milp.MilpModel(graph, 600)


PAIRS = [
    *itertools.product([IntervalModel, LinearBoundsModel], [L2, LINF, CLIPPED]),
    *[(LipschitzModel, L2), (exact, LINF), (exact, CLIPPED)],
]
every_pair = pytest.mark.parametrize(
    ("kind", "threat"), PAIRS, ids=[f"{k.__name__}-{t.kind}-{t.range}" for k, t in PAIRS]
)


def graph_of(network, *shape):
    return as_graph(network.eval(), shape, torch.device("cpu"))


def planar(seed):
    torch.manual_seed(seed)
    layers = [nn.Linear(2, 8), nn.ReLU()]
    for _ in range(seed % 3):
        layers += [nn.Linear(8, 8), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Linear(8, 3)).double()
    for weights in network.parameters():
        nn.init.normal_(weights)
    return network, torch.randn(4, 2).double().clamp(-1, 1)


def disc(threat):
    """A fine polar grid of the unit ball. It has the square's corners."""
    angles = torch.linspace(0, 2 * math.pi, 721).double()
    edge = torch.stack([angles.cos(), angles.sin()], 1)
    edge = edge / torch.linalg.vector_norm(edge, threat.norm.order, 1, keepdim=True)
    return torch.linspace(0.05, 1, 20).double()[:, None, None] * edge


def violations(kind, threat, scale=0.9999):
    """For each certificate, whether its ball holds a point of another class."""
    found = []
    for seed in (0, 1, 3) if kind is exact else range(6):
        network, x = planar(seed)
        claim = kind(graph_of(network, 2)).certify(x, threat)
        assert (claim.radius > 0).all()
        for point, radius, prediction in zip(x, claim.radius, claim.prediction, strict=True):
            if radius < 2 or scale < 1:
                around = threat.norm.clip(point + scale * radius.clamp(max=1e6) * disc(threat))
                found.append(bool((network(around).argmax(-1) != prediction).any()))
    return found


@every_pair
def test_no_point_within_a_radius_has_another_class(kind, threat):
    assert not any(violations(kind, threat))


@pytest.mark.parametrize("threat", [LINF, CLIPPED])
def test_just_beyond_the_exact_radius_there_is_another_class(threat):
    assert all(found := violations(exact, threat, scale=1.01)) and len(found) > 5
    assert not all(violations(LinearBoundsModel, threat, scale=1.01))


@pytest.mark.parametrize("ball", [L2, LINF, CLIPPED])
def test_deciding_only_the_budgets_is_sound_and_exact_on_a_linear_network(ball):
    threat = ball.model_copy(update={"budgets": [0.01, 0.1, 0.3, 100]})
    assert not any(violations(linear_bounds.AtBudgets, threat))
    torch.manual_seed(0)
    graph, x = graph_of(nn.Linear(6, 4).double(), 6), torch.randn(8, 6).double().clamp(-1, 1)
    decided = linear_bounds.AtBudgets(graph).certify(x, threat).radius
    assert decided.allclose(LinearBoundsModel(graph).certify(x, threat).radius, rtol=1e-6)


def test_a_solver_without_time_gives_what_the_lines_prove():
    network, x = planar(1)
    graph = graph_of(network, 2)
    claim = milp.MilpModel(graph, 1e-9).certify(x, LINF)
    lines, solved = (kind(graph).certify(x, LINF).radius for kind in (LinearBoundsModel, exact))
    assert (lines <= claim.radius * (1 + 1e-9)).all() and (claim.radius <= solved).all()
    assert (claim.radius < 0.999 * solved)[~claim.details["solved"]].any()


def test_the_lines_enclose_the_relu_and_the_upper_one_touches_both_ends():
    torch.manual_seed(0)
    low, high = torch.randn(2, 200, dtype=torch.float64).sort(0).values
    lines = linear_bounds.Relaxation(low, high)
    z = torch.lerp(low, high, torch.linspace(0, 1, 50, dtype=torch.float64)[:, None])
    room = lines.slope * z + lines.intercept - z.relu()
    assert (lines.floor * z <= z.relu()).all() and room.min() > -1e-12
    assert room[[0, -1]].max() < 1e-12


def test_broken_bounds_are_caught(monkeypatch):
    class Flat(linear_bounds.Relaxation):
        def __init__(self, low, high):
            super().__init__(low, high)
            self.intercept = self.intercept / 2

    class Gentle(LipschitzModel):
        def __init__(self, graph):
            super().__init__(graph)
            self.stretch /= 3

    class WrongNorm(IntervalModel):
        def radii(self, x, prediction, norm):
            return super().radii(x, prediction, Norm(2))

    with monkeypatch.context() as patch:
        patch.setattr(milp, "SAFETY", -0.002)
        assert any(violations(exact, LINF))
    monkeypatch.setattr(linear_bounds, "Relaxation", Flat)
    assert any(violations(LinearBoundsModel, L2)) and any(violations(Gentle, L2))
    assert any(violations(WrongNorm, LINF))


@every_pair
def test_exact_on_a_linear_network(kind, threat):
    torch.manual_seed(0)
    layer, x = nn.Linear(6, 4).double(), torch.randn(8, 6, dtype=torch.float64).clamp(-1, 1)
    claim, weight = kind(graph_of(layer, 6)).certify(x, threat), layer.weight.detach()
    slopes = weight[claim.prediction, None] - weight
    worst = slopes.sign() if threat.norm.order > 2 else functional.normalize(slopes, dim=2)
    for scale, stays in ((1, True), (1.001, False)):
        moved = threat.norm.clip(x[:, None] - scale * claim.radius[:, None, None] * worst)
        assert ((layer(moved).argmax(2) == claim.prediction[:, None]).all(1) == stays).all()


def test_the_lipschitz_bound_is_attained_along_the_largest_stretch():
    first, last = nn.Linear(2, 2), nn.Linear(2, 2, bias=False)
    first.weight.data, first.bias.data = torch.diag(torch.tensor([3.0, 2.9])), torch.zeros(2)
    last.weight.data = torch.tensor([[1.0, 0.0], [-1.0, 0.0]])
    model = LipschitzModel(graph_of(nn.Sequential(first, nn.ReLU(), last), 2))
    assert model.certify(torch.tensor([[0.5, 1.0]]), L2).radius.item() == pytest.approx(0.5)


@every_pair
def test_ties_and_constant_networks(kind, threat):
    layer = nn.Linear(2, 2)
    layer.weight.data.zero_()
    for bias, least, most in (([1.0, 1.0], 0, 0), ([0.0, 1.0], 1000, math.inf)):
        layer.bias.data = torch.tensor(bias)
        assert least <= kind(graph_of(layer, 2)).certify(torch.ones(1, 2), threat).radius <= most


class Branching(nn.Module):
    """Every kind of step, written as people write them."""

    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(2, 3, 3, padding="same"), nn.BatchNorm2d(3)
        self.second = nn.Conv2d(3, 3, 3, padding=1, padding_mode="reflect", groups=3)
        self.relu, self.last = nn.ReLU(inplace=True), nn.Linear(27, 4)
        self.pool, self.resize = nn.MaxPool2d(3, 2, 1), nn.Upsample((5, 5), mode="bicubic")
        self.norm.running_mean.normal_(), self.norm.running_var.uniform_(0.5, 2)
        nn.init.normal_(self.norm.weight)

    def forward(self, x):
        x = self.norm(self.first((0.5 - self.resize(x)) / 0.3))
        out = self.second(self.relu(x))  # which changes x too
        out += x
        a = functional.max_pool2d(self.pool(out), 2, ceil_mode=True)
        b = functional.avg_pool2d(functional.relu(-out), 2)
        joined = torch.cat([a.view(a.size(0), -1), b.flatten(1), out.mean((2, 3))], dim=1)
        return self.last(functional.dropout(joined, training=self.training))


def output_bounds(graph, x, radius, norm):
    """By intervals, and by lines."""
    bounds = []
    last = max(propagate(graph, x[None], x.new_tensor([radius]), norm, bounds))
    relaxed = Relaxed(graph, x.flatten(), radius, norm)
    rows = torch.cat(list(graph.basis(last)))
    lines = relaxed.least(last, rows), -relaxed.least(last, -rows)
    return [ends[0] for ends in bounds[last]], lines


@pytest.mark.parametrize("norm", [L2.norm, LINF.norm, CLIPPED.norm])
@pytest.mark.parametrize("radius", [1e-3, 0.05])
def test_bounds_on_an_ordinary_module_hold_against_gradient_steps(norm, radius):
    torch.manual_seed(0)
    network, x = Branching().double().eval(), torch.randn(2, 3, 3).double().clamp(-1, 1)
    intervals, lines = output_bounds(graph_of(network, 2, 3, 3), x, radius, norm)
    signs, change = torch.cat([-torch.eye(4), torch.eye(4)]), torch.zeros(8, *x.shape).double()
    for _ in range(10):
        reached = (signs * network(norm.clip(x + change.requires_grad_()))).sum(1)
        [slope] = torch.autograd.grad(reached.sum(), change)
        change = radius * torch.stack(list(map(norm.steepest, slope)))
    least, most = -reached[:4], reached[4:]
    for low, high in (intervals, lines):
        assert (low <= least + 1e-12).all() and (most <= high + 1e-12).all()
    assert (
        lines[1] - lines[0] < (1.1 if radius < 0.01 and not norm.range else 4) * (most - least)
    ).all()


def test_the_solver_is_exact_through_pooling_and_sums():
    torch.manual_seed(1)
    network, x = Branching().double().eval(), torch.randn(1, 2, 3, 3).double().clamp(-1, 1)
    model = exact(graph_of(network, 2, 3, 3))
    claim, [change] = model.certify(x, CLIPPED), model.attack(x[0], CLIPPED)
    assert change.abs().max() == pytest.approx(claim.radius.item(), rel=1e-3)
    first, second = network(x + change)[0].topk(2).values
    assert first - second < 1e-5 < network(x)[0].topk(2).values.diff().abs()


def test_the_bundled_resnet_is_traced():
    network = Network.model_validate({"kind": "cifar_resnet", "depth": 8, "headless": True})
    built = network.build(Task(n_train=1, n_classes=10, raw_shape=(3, 8, 8)))
    x = torch.rand(2, 3, 8, 8)
    assert graph_of(built, 3, 8, 8)(x).float().allclose(built(x), atol=1e-4)


class Vision(nn.Module):
    def __init__(self):
        super().__init__()
        self.bn, self.fc1 = nn.BatchNorm2d(3), nn.Linear(192, 10)
        self.conv1, self.conv2, self.shortcut = (nn.Conv2d(3, 3, 4, 2, 1) for _ in range(3))

    def forward(self, x):
        hidden = self.conv1(self.bn(x)).relu() + self.shortcut(x)
        return self.fc1(self.conv2(hidden).relu().flatten(1))


@pytest.mark.parametrize(("name", "threat"), [("l_inf", LINF), ("l_2", L2)])
def test_no_looser_than_the_bounds_of_auto_lirpa(real_data, name, threat):
    stored, network = load_file(real_data("autolirpa-vision/reference.safetensors")), Vision()
    network.load_state_dict({k[6:]: v for k, v in stored.items() if k.startswith("model.")})
    graph = graph_of(network, 3, 32, 32)
    for row, x in enumerate(stored["data"].double()):
        found = output_bounds(graph, x, 0.01, threat.norm)
        for kind, (low, high) in zip(("IBP", "CROWN"), found, strict=True):
            theirs = [stored[f"{name}_{kind}_{end}"][row] for end in ("lb", "ub")]
            assert (low > theirs[0] - 1e-5).all() and (high < theirs[1] + 1e-5).all()
            if threat is LINF:
                assert (low < theirs[0] + 1e-3).all() and (high > theirs[1] - 1e-3).all()


def test_what_cannot_be_bounded_is_named():
    class Linear(nn.Linear):
        def forward(self, x):
            return x * x

    class Picky(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    class Aliasing(nn.Module):
        def forward(self, x):
            x[:, :1].relu_()
            return x + 1

    hooked = nn.Linear(2, 2)
    hooked.register_forward_hook(lambda layer, inputs, output: output.abs())
    for layer, named in [
        *[(nn.Tanh(), r"Tanh \(0\)"), (nn.LeakyReLU(), "LeakyReLU"), (Linear(2, 2), "mul")],
        *[(hooked, "Linear with hooks"), (Picky(), "branch"), (Aliasing(), "in place")],
    ]:
        with pytest.raises(ValueError, match=named):
            graph_of(nn.Sequential(layer), 2)
    with pytest.raises(ValueError, match="too large"):
        LipschitzModel(graph_of(nn.Flatten(), 3, 64, 64))
    with pytest.raises(ValueError, match="one chain"):
        LipschitzModel(graph_of(Branching(), 2, 3, 3))


@pytest.mark.parametrize(("norm", "threat", "epsilon"), [("linf", LINF, 0.1), ("l2", L2, 0.15)])
def test_interval_training_gives_intervals_something_to_certify(norm, threat, epsilon):
    torch.manual_seed(0)
    y = torch.arange(256) % 2
    x = 0.1 * torch.rand(256, 1, 4, 4) + 0.8 * y.view(-1, 1, 1, 1) * (torch.rand(4, 4) < 0.3)

    def certified(train):
        settings = {"kind": "cnn", "width": 4, "hidden": 8, "batch_norm": True, "train": train}
        network = Network.model_validate(settings).load(Data(x=x, y=y, n_classes=2, seed=0))
        claim = IntervalModel(graph_of(network, 1, 4, 4)).certify(x[:20], threat)
        return ((claim.prediction == y[:20]) & (claim.radius > epsilon)).double().mean()

    steps = {"epochs": 15, "batch_size": 64, "lr": 0.03}
    robust = IntervalTraining(epsilon=1.5 * epsilon, norm=norm, **steps)
    assert certified(robust) == 1 and certified({"kind": "standard", **steps}) < 0.6


def layer_of(weight, bias):
    layer = nn.Linear(len(weight[0]), len(weight)).double()
    layer.weight.data, layer.bias.data = (
        torch.tensor(v, dtype=torch.float64) for v in (weight, bias)
    )
    return layer


@pytest.mark.parametrize("flattest", [milp.FLATTEST, 0])
def test_a_nearly_dead_unit_does_not_make_the_solver_overclaim(flattest, monkeypatch):
    """The lead is 0.3 - x1. Without the floor, the solver rejects the program."""
    monkeypatch.setattr(milp, "FLATTEST", flattest)
    network = nn.Sequential(
        *(layer_of([[0, 1], [0, 1], [0, 1], [-1, 0]], [0, -0.1, -0.1, 1e-16]), nn.ReLU()),
        *(layer_of(torch.eye(4).tolist(), [0, -0.05, -0.05, 0]), nn.ReLU()),
        layer_of([[-1, 5, -5, 1], [0] * 4], [0.3, 0]),
    )
    claim = exact(graph_of(network, 2)).certify(torch.zeros(1, 2), LinfBall(budgets=[0]))
    assert claim.radius <= 0.3 and claim.details["solved"] == (claim.radius > 0.299) == (
        flattest > 0
    )


def test_a_lead_that_is_only_rounding_certifies_nothing():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(5, 33), nn.ReLU(), nn.Linear(33, 5, bias=False))
    network[2].weight.data[1:] = network[2].weight.data[0]
    assert not LipschitzModel(graph_of(network, 5)).certify(torch.randn(50, 5), L2).radius.any()


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.kernel, self.weight = (
            nn.Parameter(torch.randn(2, 2, 2, 2)),
            nn.Parameter(torch.randn(5, 16)),
        )
        self.last, self.deviation = (
            nn.utils.parametrizations.spectral_norm(nn.Linear(5, 3)),
            torch.tensor(0.3),
        )
        self.mean = nn.Parameter(torch.rand(2, 1, 1))

    def forward(self, x):
        x = (x - self.mean.repeat(x.shape[0], 1, 1, 1)) / self.deviation
        x = functional.conv2d(x, self.kernel, self.mean.flatten(), stride=1).relu().flatten(1)
        x = torch.cat(tensors=[x, -x], axis=1)
        return self.last(functional.linear(x, self.weight).relu() @ self.weight[:, :5]).log_softmax(
            1
        )


def test_layers_written_as_functions():
    torch.manual_seed(0)
    network, x = Functional().eval(), torch.rand(2, 3, 3).double()
    graph = graph_of(network, 2, 3, 3)
    corners = graph(x + 0.1 * torch.randn(500, 2, 3, 3).sign())
    for low, high in output_bounds(graph, x, 0.1, LINF.norm):
        assert (low <= corners).all() and (corners <= high).all()
    with pytest.raises(ValueError, match="AvgPool2d"):
        graph_of(nn.AvgPool2d(2, divisor_override=-4), 1, 2, 2)
