from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, kl_div

from harness import Data, Network, Training, train_loop
from harness.methods.gaussian.recipes import Consistency, SmoothAdv
from harness.networks.augmentation import shift_and_mirror
from support import blobs

X, Y = blobs(200, spread=0.5)
DATA = Data(x=X, y=Y, n_classes=3, seed=0, keeps=True)


def trained(data=DATA, network=(), **training):
    training = {"kind": "gaussian", "sigma": 0.5, "epochs": 3, "batch_size": 20, **training}
    declared = Network.model_validate({"kind": "mlp", "train": training, **dict(network)})
    return declared.load(data)


@pytest.fixture
def epochs(monkeypatch):
    """The epochs that ran. A None in it makes the third stop the run."""
    ran, epoch = [], Training._epoch

    def watched(self, *given):
        if None in ran and given[-1] == 2:
            raise KeyboardInterrupt
        ran.append(given[-1])
        epoch(self, *given)

    monkeypatch.setattr(Training, "_epoch", watched)
    return ran


@pytest.mark.parametrize("kind", ["gaussian", "consistency", "smoothadv"])
def test_every_recipe_learns(kind):
    assert (trained(kind=kind)(X).argmax(1) == Y).double().mean() > 0.95


@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
def test_an_interrupted_training_resumes_to_the_same_weights(epochs, optimiser):
    clean = trained(replace(DATA, keeps=False), optimiser=optimiser)
    epochs[:] = [None]
    with pytest.raises(KeyboardInterrupt):
        trained(optimiser=optimiser)
    epochs.clear()
    assert torch.equal(trained(optimiser=optimiser)(X), clean(X)) and epochs == [2]


def test_a_network_is_trained_once_and_again_for_any_change(epochs):
    def retrains(*given, **keys):
        epochs.clear()
        trained(*given, **keys)
        return bool(epochs)

    assert retrains() and not retrains()
    assert not retrains(replace(DATA, alpha=0.1, noise_seed=3), {"precision": "bfloat16"})
    for change in ({"seed": 1}, {"y": Y.flip(0)}, {"x": X + 1}):
        assert retrains(replace(DATA, **change))
    assert retrains(sigma=0.6) and retrains(network={"std": [2.0]})


def test_smoothing_trains_at_its_own_sigma_unless_told_otherwise(halfspace):
    networks = (
        "[{kind: mlp, train: {kind: gaussian}}, {kind: mlp, train: {kind: gaussian, sigma: 1}}]"
    )
    grid = f"{{sigma: [0.1, 0.2], network: {networks}}}"
    halfspace.run(f"{{kind: gaussian_smoothing, n: 100, grid: {grid}}}", audit="{examples: 0}")
    rows = halfspace.rows(budget=0.1)
    assert [row["params"]["network"]["train"]["sigma"] for row in rows] == [0.1, 1, 0.2, 1]


def test_replays_of_flipped_labels_retrain_and_store_nothing(project, tmp_path):
    method = "{kind: undefended, network: {kind: mlp, train: {kind: standard, lr: 0.02}}}"
    assert project.run(method, audit="{examples: 1}").exit_code == 0
    assert any(row["attacked_radius"] for row in project.rows("--examples"))
    assert len(list(tmp_path.glob("cache/checkpoints/*.safetensors"))) == 1


def test_the_consistency_loss_is_the_papers():
    network = nn.Linear(5, 3)
    torch.manual_seed(0)
    loss = Consistency(sigma=0.5, weight=3).loss(network, X, Y, 0)
    torch.manual_seed(0)
    logits = network(X + 0.5 * torch.randn(2, *X.shape))
    mean = logits.softmax(2).mean(0)
    each = [
        cross_entropy(one, Y) + 3 * kl_div(one.log_softmax(1), mean, reduction="batchmean")
        for one in logits
    ]
    assert torch.isclose(loss, sum(each) / 2 + 0.5 * torch.special.entr(mean).sum(1).mean())


@pytest.mark.parametrize(("progress", "epsilon"), [(0.05, 0.4), (0.5, 0.8)])
def test_smoothadv_finds_a_linear_networks_worst_case(progress, epsilon):
    network, y = nn.Linear(5, 2), Y % 2
    loss = SmoothAdv(sigma=1e-9, epsilon=0.8).loss(network, X, y, progress)
    normal = nn.functional.normalize(network.weight[1] - network.weight[0], dim=0)
    worst = X + epsilon * (1 - 2 * y)[:, None] * normal
    assert torch.isclose(loss, cross_entropy(network(worst), y)) and network.training


def test_augmentation_shifts_and_mirrors():
    torch.manual_seed(0)
    image = torch.zeros(3000, 1, 12, 20)
    image[:, 0, 5, 4] = 1
    places = {tuple(place) for place in shift_and_mirror(image).nonzero()[:, 2:].tolist()}
    columns = [*range(9), *range(11, 20)]
    assert places == {(row, column) for row in range(1, 10) for column in columns}


def test_the_loop_follows_its_schedule_in_every_parameter_group():
    weights = [nn.Parameter(torch.ones(())) for _ in range(2)]
    optimiser = torch.optim.SGD([{"params": [weight]} for weight in weights], lr=9)
    train_loop(optimiser, lambda _: sum(w**2 / 2 for w in weights), [2, 4], lambda step: 1 / step)
    assert [weight.item() for weight in weights] == [(1 - 1 / 2) * (1 - 1 / 4)] * 2


@pytest.mark.parametrize(("total", "left"), [(3, 0), (250, 150)])
def test_the_loop_stops_soon_after_the_loss_diverges(total, left):
    weight, steps = nn.Parameter(torch.ones(())), iter(range(total))
    with pytest.raises(ValueError, match=r"the loss became nan\. Try less"):
        train_loop(
            torch.optim.SGD([weight]), lambda _: weight * torch.nan, steps, advice="Try less"
        )
    assert len(list(steps)) == left
