from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import beta, norm
from torch import nn

from harness import ABSTAIN, Data, Method
from harness.methods.gaussian.sampler import Sampler
from harness.threat_models import L2Ball

THREAT = L2Ball(budgets=[0.1, 0.3, 0.5])


def smoothed(halfspace, network=(), train=(), **params):
    network = {"kind": "mlp", "hidden": [], "checkpoint": "linear.pt", **dict(network)}
    params = {"kind": "gaussian_smoothing", "sigma": 0.25, "network": network, **params}
    method = Method.model_validate(params, context=halfspace.folder)
    data = Data(x=halfspace.x, y=halfspace.arrays["y_test"], n_classes=2, seed=0)
    return method.seeded_fit(replace(data, **dict(train)))


def radii(model, x):
    return model.certify(x, THREAT).radius.numpy()


def test_on_a_half_space_the_radius_approaches_the_distance_from_below(halfspace):
    shares = [
        radii(smoothed(halfspace, n=n), halfspace.x) / halfspace.distance
        for n in (300, 5000, 100_000)
    ]
    assert np.max(shares) < 1
    assert np.mean(shares[0]) < np.mean(shares[1]) < np.mean(shares[2]) and shares[2].min() > 0.9


@pytest.mark.parametrize("sequential", [False, True])
def test_overclaims_on_a_half_space_stay_within_alpha(halfspace, sequential):
    x = torch.rand(600, 16, generator=torch.Generator().manual_seed(1))
    x = x + (0.3 - 1e-5 - halfspace.signed(x))[:, None] * halfspace.normal  # just short of a budget
    model = smoothed(halfspace, train={"alpha": 0.2}, n=1000, sequential=sequential)
    assert 0.03 < (radii(model, x) > 0.3).mean() < 0.2 + 0.04


@pytest.mark.parametrize("sequential", [False, True])
def test_the_radius_follows_from_the_stored_counts(halfspace, sequential):
    claim = smoothed(halfspace, n=3000, sequential=sequential).certify(halfspace.x, THREAT)
    hits, draws, alpha = (claim.details[name].numpy() for name in ("hits", "draws", "alpha"))
    expected = 0.25 * norm.ppf(beta.ppf(alpha, hits, draws - hits + 1))
    assert claim.radius.numpy() == pytest.approx(expected, rel=1e-9)
    assert (alpha <= (0.0005 if sequential else 0.001)).all()


def test_the_class_is_chosen_on_draws_that_are_not_counted(halfspace):
    """On the boundary, choosing on the counted draws would double the false answers."""
    x = torch.rand(1500, 16, generator=torch.Generator().manual_seed(1))
    x = x - halfspace.signed(x)[:, None] * halfspace.normal
    claim = smoothed(halfspace, train={"alpha": 0.2}, n=100).certify(x, THREAT)
    assert 0.12 < (claim.prediction != ABSTAIN).double().mean() < 0.23


def test_a_normalising_layer_leaves_the_radius_in_pixel_units(halfspace):
    plain = radii(smoothed(halfspace, n=3000), halfspace.x)
    mean, std = 0.4, 0.1
    weight = halfspace.normal * std
    halfspace.save_weights(weight, halfspace.offset + mean * halfspace.normal.sum(), "inner.pt")
    network = {"checkpoint": "inner.pt", "mean": [mean], "std": [std]}
    assert radii(smoothed(halfspace, network, n=3000), halfspace.x) == pytest.approx(plain, 0.01)


@pytest.mark.parametrize("sequential", [False, True])
def test_counts_depend_on_neither_batch_size_nor_neighbours(halfspace, sequential):
    x, settings = halfspace.x, {"n": 1234, "sequential": sequential}
    together = radii(smoothed(halfspace, **settings), x)
    for batch_size in (7, 250):
        model = smoothed(halfspace, batch_size=batch_size, **settings)
        assert radii(model, x[[5, 2]]).tolist() == together[[5, 2]].tolist()
    reseeded = radii(smoothed(halfspace, train={"noise_seed": 1}, **settings), x)
    assert (reseeded != together).any()


def test_stored_counts_serve_every_bound_and_no_other_network(halfspace, monkeypatch):
    calls, votes = [], Sampler.votes
    monkeypatch.setattr(Sampler, "votes", lambda *given: calls.append(1) or votes(*given))

    def sampled(network=(), train=(), **params):
        calls.clear()
        model = smoothed(halfspace, network, {"keeps": True, **dict(train)}, **{"n": 500, **params})
        return radii(model, halfspace.x), bool(calls)

    cohen, _ = sampled()
    (li, drew_for_li), (lecuyer, drew) = sampled(bound="li"), sampled(bound="lecuyer")
    assert (lecuyer < li).all() and (li < cohen).all() and not (drew or drew_for_li)
    for change in ({"sigma": 0.3}, {"n": 600}, {"n0": 50}, {"sequential": True}):
        assert sampled(**change)[1], change
    assert sampled(sequential=True, train={"alpha": 0.01})[1]
    assert sampled(train={"noise_seed": 5})[1] and sampled({"precision": "bfloat16"})[1]
    halfspace.save_weights(halfspace.normal, halfspace.offset + 0.1)
    assert sampled()[1]


class Watched(nn.Module):
    def __init__(self, room):
        super().__init__()
        self.room, self.sizes, self.held = room, [], 0

    def forward(self, x):
        if len(x) > self.room:
            raise torch.OutOfMemoryError
        self.sizes.append(len(x))
        self.held = max(self.held, x.untyped_storage().nbytes())
        return x


def count(network, draws, device="cpu", examples=8):
    x = torch.linspace(-1, 1, 2 * examples, device=device).reshape(examples, 2)
    streams = [torch.Generator(device).manual_seed(row) for row in range(examples)]
    return Sampler(network, 1.0, 2, batch_size=400).votes(x, streams, np.arange(examples), draws)


def test_batches_are_filled_across_examples_in_memory_that_does_not_grow():
    few, many = Watched(400), Watched(400)
    count(few, 100), count(many, 20_000)
    assert few.sizes == [400, 400] and few.held == many.held


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_running_out_of_memory_shrinks_the_batch_and_loses_no_draw(device):
    cramped = Watched(70)
    votes = count(cramped, 1050, device)
    assert (votes == count(Watched(400), 1050, device)).all() and (votes.sum(1) == 1050).all()
    assert max(cramped.sizes) == 50
    with pytest.raises(torch.OutOfMemoryError):
        count(Watched(0), 10, device)


@pytest.mark.parametrize(
    ("device", "network"),
    [
        ("cpu", {"precision": "bfloat16"}),
        pytest.param("cuda", {}, marks=pytest.mark.gpu),
        pytest.param("cuda", {"precision": "bfloat16", "compile": True}, marks=pytest.mark.gpu),
    ],
)
def test_other_ways_to_execute_give_the_same_radii(halfspace, device, network):
    x = halfspace.x.to(device)
    model = smoothed(halfspace, network, {"x": x}, n=20_000)
    assert radii(model, x) == pytest.approx(halfspace.distance, rel=0.2)
    assert model.predict(x).tolist() == halfspace.arrays["y_test"].tolist()
