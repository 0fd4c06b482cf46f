import math

import pytest
import torch
from torch import nn

from harness.methods.propagation import linear_bounds
from harness.methods.propagation.linear_bounds import LinearBoundsModel
from harness.methods.propagation.lipschitz_margin import LipschitzModel
from harness.methods.propagation.relu_network import dense_layers
from harness.threat_models import L2Ball

THREAT = L2Ball(budgets=[0.0])
both = pytest.mark.parametrize("kind", [LinearBoundsModel, LipschitzModel])


def planar(seed):
    torch.manual_seed(seed)
    layers = [nn.Linear(2, 8), nn.ReLU()]
    for _ in range(seed % 3):
        layers += [nn.Linear(8, 8), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Linear(8, 3))
    for weights in network.parameters():
        nn.init.normal_(weights)
    return network, torch.randn(8, 2)


def violations(kind, seeds=12):
    """Certificates whose disc holds a point of another class, on a fine polar grid."""
    angles = torch.linspace(0, 2 * math.pi, 360)
    disc = torch.linspace(0.05, 0.9999, 20)[:, None, None] * torch.stack(
        [angles.cos(), angles.sin()], 1
    )
    found = 0
    for seed in range(seeds):
        network, x = planar(seed)
        claim = kind(dense_layers(network, (2,))).certify(x, THREAT)
        assert (claim.radius > 0).all()
        for point, radius, prediction in zip(x, claim.radius, claim.prediction, strict=True):
            found += bool((network(point + radius.item() * disc).argmax(-1) != prediction).any())
    return found


@both
def test_no_point_within_a_radius_has_another_class(kind):
    assert violations(kind) == 0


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
        def __init__(self, layers):
            super().__init__(layers)
            self.stretch /= 3

    monkeypatch.setattr(linear_bounds, "Relaxation", Flat)
    assert violations(LinearBoundsModel) and violations(Gentle)


@both
def test_exact_on_a_linear_network(kind):
    torch.manual_seed(0)
    layer, x = nn.Linear(6, 4).double(), torch.randn(20, 6, dtype=torch.float64)
    claim = kind(dense_layers(layer, (6,))).certify(x, THREAT)
    scores = layer(x).detach()
    leads = scores.amax(1, keepdim=True) - scores
    distance = leads / torch.cdist(layer.weight, layer.weight).detach()[claim.prediction]
    exact = distance.nan_to_num(math.inf).where(leads > 0, math.inf).amin(1)
    assert (claim.radius <= exact).all() and torch.allclose(claim.radius, exact)


def test_the_lipschitz_bound_is_attained_along_the_largest_stretch():
    first, last = nn.Linear(2, 2), nn.Linear(2, 2, bias=False)
    first.weight.data, first.bias.data = torch.diag(torch.tensor([3.0, 2.9])), torch.zeros(2)
    last.weight.data = torch.tensor([[1.0, 0.0], [-1.0, 0.0]])
    model = LipschitzModel(dense_layers(nn.Sequential(first, nn.ReLU(), last), (2,)))
    assert model.certify(torch.tensor([[0.5, 1.0]]), THREAT).radius.item() == pytest.approx(0.5)


@both
def test_ties_and_constant_networks(kind):
    layer = nn.Linear(2, 2)
    layer.weight.data.zero_()
    for bias, least, most in (([1.0, 1.0], 0, 0), ([0.0, 1.0], 1000, math.inf)):
        layer.bias.data = torch.tensor(bias)
        radius = kind(dense_layers(layer, (2,))).certify(torch.ones(1, 2), THREAT).radius
        assert least <= radius.item() <= most


def test_dense_layers_are_the_network():
    torch.manual_seed(0)
    relu, norm = nn.ReLU(inplace=True), nn.BatchNorm2d(3)
    norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2)
    stem = nn.Sequential(nn.Conv2d(2, 3, 3, padding=1), norm, relu, nn.AvgPool2d(2))
    network = nn.Sequential(
        stem, nn.Flatten(), nn.Linear(27, 5), relu, nn.Linear(5, 4), relu
    ).eval()
    x = torch.randn(6, 2, 6, 6)
    scores = LipschitzModel(dense_layers(network, (2, 6, 6))).scores(x)
    assert torch.allclose(scores.float(), network(x), atol=1e-5)


def test_what_cannot_be_bounded_is_refused():
    class Linear(nn.Linear):
        def forward(self, x):
            return super().forward(x) ** 2

    hooked = nn.Linear(2, 2)
    hooked.register_forward_hook(lambda layer, inputs, output: output.abs())
    for layer in (nn.Tanh(), nn.MaxPool1d(2), Linear(2, 2), hooked):
        with pytest.raises(ValueError, match="cannot be bounded"):
            dense_layers(nn.Sequential(layer), (2,))
    with pytest.raises(ValueError, match="too large"):
        dense_layers(nn.Flatten(), (3, 224, 224))
