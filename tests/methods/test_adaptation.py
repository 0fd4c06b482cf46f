import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.datasets import make_moons
from torch import nn

from harness import Data, Method, Task
from harness.methods.adaptation import batch_norm
from harness.methods.adaptation.dare import Dare, JustInTimeDare
from harness.methods.adaptation.oracle import TargetOracle
from harness.methods.learners.erm import Erm
from harness.threat_models.latent_shift.generator import Domain, LatentDomains
from support import bumps

CNN = {
    "kind": "cnn",
    "batch_norm": True,
    "width": 4,
    "hidden": 8,
    "train": {"kind": "standard", "epochs": 1},
}


def latent(task="regression", n=100_000, **keys):
    data = LatentDomains(seed=0, task=task, n=n, n_test=2, target_share=0, **keys).load()
    train = data.train
    return Data(x=train.x, y=train.y, group=train.group, n_classes=2, seed=0), data.generator


def coefficients(model, world):
    weight, bias = model.affine()
    assert not bias.any()
    return torch.linalg.solve(world.whitener, weight[1] - weight[0]).tolist()


def test_dare_regression_keeps_only_the_directions_whose_mean_is_still():
    train, world = latent()
    dare = Dare(shrinkage=0, l2=0)
    assert coefficients(dare.fit(train), world) == pytest.approx([2, 0, 0, 0, 0, 0], abs=0.03)
    turned = train.x.clone()
    turned[train.group == 1] = turned[train.group == 1].roll(1, 1)  # whitening cannot undo this
    assert abs(coefficients(dare.fit(replace(train, x=turned)), world)[0] - 2) > 0.5


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"lam": 0}, (1.99, 0.99)),
        ({"lam": 1}, (1.47, 0.39)),
        ({"lam": 10}, (1.35, 0.07)),
        ({"lam": 1000}, (1.35, 0)),
        ({"exact": True}, (1.35, 0)),
    ],
)
def test_dare_logistic(keys, expected):
    train, world = latent("classification", n=50_000)
    beta = coefficients(Dare(shrinkage=0, l2=0, **keys).fit(train), world)
    assert (beta[0], beta[4]) == pytest.approx(expected, abs=0.04)


def test_just_in_time_excess_risk_falls_like_one_over_n():
    world, stream, sizes = (
        LatentDomains(seed=0).model(),
        np.random.default_rng(0),
        [250, 1000, 4000, 16000],
    )
    source = Domain(world.domains[0].mixing, torch.zeros(6).double())
    target = Domain(world.domains[1].mixing, torch.eye(6).double()[0])

    def excess(n, seen=target):
        x, latents = source.draw(n, stream)
        y = latents @ world.coefficients + torch.from_numpy(stream.standard_normal(n))
        train = Data(
            x=x, y=y, group=torch.zeros(n), n_classes=2, seed=0, target_x=seen.draw(n, stream)[0]
        )
        v = (
            target.mixing.T @ JustInTimeDare(shrinkage=0, l2=0).fit(train).affine()[0][1]
            - world.coefficients
        )
        return float(v @ v + (v @ target.mean) ** 2)

    risks = [np.mean([excess(n) for _ in range(15)]) for n in sizes]
    assert np.polyfit(np.log(sizes), np.log(risks), 1)[0] == pytest.approx(-1, abs=0.15)
    assert excess(16000, seen=source) > 50 * risks[-1]


@pytest.mark.parametrize("count", [12, 600], ids=["fewer examples than dimensions", "a constant"])
def test_a_singular_covariance_needs_shrinkage(count):
    x, y = bumps(count, 0)
    x = torch.cat([x, torch.ones(count, 4)], 1)
    train = Data(x=x, y=y, group=torch.arange(count) % 2, n_classes=3, seed=0)
    assert (Dare().fit(train).predict(x) == y).double().mean() > 0.9
    with pytest.raises(
        ValueError, match=rf"singular \({count // 2} examples in 10 dim.*'shrinkage'"
    ):
        Dare(shrinkage=0).fit(train)


def test_the_first_batch_norm_undoes_an_affine_change(monkeypatch):
    monkeypatch.setattr(batch_norm, "BATCH", 7)
    torch.manual_seed(0)
    first, second = nn.BatchNorm2d(4, eps=1e-12), nn.BatchNorm1d(5, eps=1e-12)
    layers = [
        nn.Conv2d(1, 4, 3),
        first,
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64, 5),
        second,
        nn.Linear(5, 3),
    ]
    network, x = nn.Sequential(*layers).double().eval(), torch.randn(40, 1, 6, 6).double()

    def adapted(chosen, inputs, statistics):
        for layer in (first, second):
            batch_norm.adapt(network, layer, statistics)
        for layer in chosen:
            batch_norm.adapt(network, layer, inputs)
        return network(inputs).detach()

    expected = adapted([], x, x)
    assert torch.allclose(expected, network.train()(x), atol=1e-9), "as one training batch has it"
    network.eval()
    for chosen, restores in [
        ([first], True),
        ([first, second], True),
        ([], False),
        ([second], False),
    ]:
        assert torch.allclose(adapted(chosen, 3 * x + 2, x), expected, atol=1e-9) == restores


def images(count, seed):
    x, y = bumps(count, seed)
    return x[:, None, :, None].expand(-1, 1, 6, 6) / 8 + 0.3, y


def data(x, y, **fields):
    return Data(x=x, y=y, n_classes=int(y.max()) + 1, seed=0, **fields)


def test_batch_norm_changes_the_chosen_statistics_and_no_weight():
    train = data(*images(300, 0), target_x=images(100, 1)[0] / 2)

    def state(layers):
        method = Method.model_validate({"kind": "batch_norm", "network": CNN, "layers": layers})
        method.check(Task(n_train=300, n_classes=3, raw_shape=(1, 6, 6)))
        return method.seeded_fit(train).trunk.state_dict()

    plain = state("none")
    for layers, expected in [(1, [4]), ([0, 2], [1, 8]), ("all", [1, 4, 8])]:
        changed = {key for key, value in state(layers).items() if not value.equal(plain[key])}
        assert changed == {f"body.{i}.running_{what}" for i in expected for what in ("mean", "var")}
    with pytest.raises(ValueError, match="from 0 to 2"):
        state(3)


def test_the_head_oracle_leaves_the_features_alone():
    (x, y), (x_target, y_target), (x_test, y_test) = images(300, 0), images(900, 1), images(300, 2)
    train = data(x, y, target_x=x_target, target_y=(y_target + 1) % 3)
    base = Method.model_validate(
        {"kind": "undefended", "network": CNN | {"train": {"kind": "standard"}}}
    )
    plain = base.seeded_fit(data(x, y))
    head, whole = (
        TargetOracle(base=base, refit=part).seeded_fit(train) for part in ("head", "everything")
    )
    assert head.features(x_test).equal(plain.features(x_test))
    assert not whole.features(x_test).equal(plain.features(x_test))
    right = [
        float((m.predict(x_test) == (y_test + 1) % 3).double().mean()) for m in (plain, head, whole)
    ]
    assert right[0] < 0.2 and min(right[1:]) > 0.7


def test_the_head_oracle_stays_at_chance_on_noise():
    x, y = torch.randn(3000, 20, generator=torch.Generator().manual_seed(0)), torch.arange(3000) % 2
    train = data(x[:100], y[:100], target_x=x[100:200], target_y=y[100:200])
    model = TargetOracle(base=Erm()).seeded_fit(train)
    assert float((model.predict(x[200:]) == y[200:]).double().mean()) == pytest.approx(
        0.5, abs=0.04
    )


@pytest.mark.parametrize(
    "keys",
    [
        {"adversary": adversary, "loss": loss}
        for adversary in ("critic", "discriminator")
        for loss in ("disagreement", "negated")
    ]
    + [{"adversary": "mcd"}],
    ids=str,
)
def test_the_target_reaches_the_features_only_through_lam(keys):
    x, y = map(torch.tensor, make_moons(400, noise=0.1, random_state=0))
    cos, sin = math.cos(math.pi / 6), math.sin(math.pi / 6)
    turned = x @ torch.tensor([[cos, sin], [-sin, cos]]).double()
    network = {
        "kind": "mlp",
        "hidden": [16, 16],
        "train": {"kind": "standard", "epochs": 25, "lr": 0.02},
    }

    def scores(lam, target):
        declared = {"kind": "adversarial_adaptation", "network": network, "steps": 40, "lam": lam}
        train = data(x, y, target_x=target, keeps=True)
        return Method.model_validate(declared | keys).seeded_fit(train).scores(x)

    assert torch.allclose(scores(0, turned), scores(0, x), atol=1e-4)
    adapted = scores(1, turned)
    assert not torch.allclose(adapted, scores(1, x), atol=1e-2)
    assert (adapted.argmax(1) == y).double().mean() > 0.9
