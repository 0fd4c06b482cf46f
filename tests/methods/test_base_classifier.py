"""Smoothing methods that give only their base classifier."""

from collections.abc import Callable

import numpy as np
import pytest
import torch
from torch import nn

from harness import ABSTAIN, ContractError, Data
from harness.methods import RandomizedLabelSmoothing, RandomizedSmoothing
from harness.methods.base_classifier import check_base
from harness.methods.gaussian.gaussian_smoothing import GaussianSmoothing
from harness.methods.smoothing.sampled_label_smoothing import SampledLabelSmoothing
from harness.methods.votes.knn_vote import KnnVote
from harness.threat_models import L2Ball
from support import THREAT, blobs, blocks, fitted

BALL = L2Ball(budgets=[0.1])


class Inputs(RandomizedSmoothing):
    make: Callable
    sigma: float = 0.25
    n: int = 2000

    def fit_base(self, train):
        return self.make(train)


class Labels(RandomizedLabelSmoothing):
    make: Callable
    samples: int = 40

    def fit_base(self, train):
        return self.make(train)


def data(halfspace, **fields):
    x, y = halfspace.arrays["x_train"], halfspace.arrays["y_train"]
    return Data(x=x, y=y, n_classes=2, seed=0, **fields)


def logits(signed):
    return torch.stack([-signed, signed], 1)


def network_method(halfspace, method=GaussianSmoothing):
    network = {"kind": "mlp", "hidden": [], "checkpoint": "linear.pt"}
    params = {"sigma": 0.25, "n": 2000, "network": network}
    return method.model_validate(params, context=halfspace.folder)


def test_any_form_of_one_classifier_gets_the_radii_of_gaussian_smoothing(halfspace):
    signed, train, buffer = halfspace.signed, data(halfspace), torch.empty(2000, dtype=torch.long)
    expected = network_method(halfspace).seeded_fit(train).certify(halfspace.x, BALL)
    assert (expected.radius > 0).all() and (expected.radius.numpy() < halfspace.distance).all()
    for base in (
        lambda x: logits(signed(x)),
        lambda x: logits(signed(x)) - x.max(),  # depends on the batch, but no class does
        lambda x: logits(signed(x)).numpy(),
        lambda x: (signed(x) > 0).numpy(),
        lambda x: signed(x.sub_(3) + 3) > 0,
        lambda x: buffer[: len(x)].copy_(signed(x) > 0),
    ):
        x = halfspace.x.clone()
        model = Inputs(make=lambda _, base=base: base, batch_size=70).seeded_fit(train)
        claim = model.certify(x, BALL)
        assert claim.radius.equal(expected.radius) and claim.basis == "probabilistic"
        assert model.predict(x).equal(expected.prediction) and x.equal(halfspace.x)


def test_a_base_s_abstentions_are_votes_for_no_class(halfspace):
    def base(x):
        return torch.where(halfspace.signed(x) > 0, 1, ABSTAIN)

    claim = Inputs(make=lambda _: base).seeded_fit(data(halfspace)).certify(halfspace.x, BALL)
    assert claim.prediction.equal(base(halfspace.x))
    assert (claim.radius.numpy() < halfspace.distance).all()


def test_scores_point_across_the_boundary_without_a_gradient_of_the_base(halfspace):
    method = Inputs(make=lambda _: lambda x: (halfspace.signed(x) > 0).numpy(), attack_n=4000)
    x = halfspace.x[:1] - halfspace.signed(halfspace.x[:1]) * halfspace.normal
    scores = method.seeded_fit(data(halfspace)).scores(x.requires_grad_())
    (slope,) = torch.autograd.grad(scores.softmax(1)[0, 1], x)
    density = 1 / (0.25 * np.sqrt(2 * np.pi))
    assert slope[0].tolist() == pytest.approx((density * halfspace.normal).tolist(), abs=0.12)


@pytest.mark.parametrize("method", [Inputs, Labels])
@pytest.mark.parametrize(
    ("base", "message"),
    [
        (lambda x: nn.functional.dropout(x)[:, :2], "random|train.noise"),
        (
            lambda x: x[:, 0].numpy() + np.random.default_rng().normal(size=len(x)) > 0.5,
            "random|noise",
        ),
        (lambda x: nn.functional.batch_norm(x, None, None, training=True)[:, :2], "its batch"),
        (lambda x: x[:, 0] > x[:, 0].median(), "its batch"),
        (lambda x: x[:, 0] / x.abs().max() > 0.45, "its batch"),
        (lambda x: x[:, :3], r"logits of shape \(\d+, 2\)"),
        (lambda x: x[:, 0], "classes from 0 to 1"),
        (lambda x: 1 + (x[:, 0] > 0.5).long(), "classes from 0 to 1"),
        (lambda x: ["cat"] * len(x), "numbers"),
        (lambda x: x[:, :2] * torch.nan, "NaN"),
        (None, "must return a function"),
    ],
)
def test_a_base_that_no_certificate_would_hold_for_is_refused(halfspace, method, base, message):
    with pytest.raises((ContractError, ValueError), match=message):
        method(make=lambda _: base).seeded_fit(data(halfspace))


@pytest.mark.parametrize("method", [Inputs, Labels])
def test_the_base_does_not_follow_alpha_or_the_draws(halfspace, method):
    seen = set()

    def make(train):
        seen.add((train.alpha, train.noise_seed, float(torch.rand(())), np.random.rand()))
        return lambda x: x[:, :2]

    for alpha, noise_seed in ((0.001, 1), (0.2, 2)):
        method(make=make).seeded_fit(data(halfspace, alpha=alpha, noise_seed=noise_seed))
    assert len(seen) == 1


def test_counts_are_never_reused_for_another_base(halfspace):
    class Reversed(GaussianSmoothing):
        def fit_base(self, train):
            network = super().fit_base(train)
            return lambda x: -network(x)

    def classes(method):
        return method.seeded_fit(data(halfspace, keeps=True)).certify(halfspace.x, BALL).prediction

    stored = classes(network_method(halfspace))
    assert classes(network_method(halfspace, Reversed)).equal(1 - stored)
    assert classes(Inputs(make=lambda _: lambda x: halfspace.signed(x) > 0)).equal(stored)


def test_label_noise_gives_what_sampled_label_smoothing_does():
    (x, y), (test, _) = blobs(60), blobs(20, seed=1)
    base = KnnVote(k=15)

    def make(train):
        return fitted(base, train.x, train.y, 3).predict

    own, expected = (
        fitted(method, x, y, 3, noise_seed=3).certify(test, THREAT)
        for method in (
            Labels(make=make, q=0.4),
            SampledLabelSmoothing(base=base, q=0.4, samples=40),
        )
    )
    assert own.details["hits"].equal(expected.details["hits"])
    assert own.prediction.equal(expected.prediction) and len(own.details["hits"].unique()) > 2


def test_the_manual_s_example_is_certified_and_audited(halfspace):
    [source] = [block for block in blocks("docs/plugins.md", "python") if "fit_base" in block]
    (halfspace.folder / "tree_plugin.py").write_text(source)
    x = torch.rand(212, 2, generator=torch.Generator().manual_seed(0))
    y = (x[:, 0] > 0.5).long()
    halfspace.save(x_train=x[12:], y_train=y[12:], x_test=x[:12], y_test=y[:12])
    result = halfspace.run("{kind: smoothed_tree, n: 2000}", plugins="[tree_plugin.py]")
    row = halfspace.rows()[0]
    assert (result.exit_code, row["status"], row["basis"]) == (0, "ok", "probabilistic")
    assert row["certified"] > 0.5 and row["tightness"] > 0.6

    result = halfspace.run("{kind: smoothed_tree, sigma: -1}", plugins="[tree_plugin.py]")
    assert result.exit_code == 2 and "above 0" in result.stderr


def test_a_masked_class_does_not_hide_a_random_base():
    def base(x):
        return torch.randn(len(x), 4).index_fill(1, torch.tensor([3]), -1e9)

    with pytest.raises(ContractError, match="is random"):
        check_base(base, torch.zeros(64, 2), 4)
