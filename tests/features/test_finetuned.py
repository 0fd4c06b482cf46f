from dataclasses import replace

import pytest
import torch
from torch import nn

from harness import Data, InputError, Network, domainbed_views
from harness.data.blobs import Blobs
from harness.features import with_features
from harness.features.finetuned import Finetuned
from harness.networks.training import Standard
from support import harness

MLP = {"kind": "mlp", "hidden": [8], "train": {"kind": "standard", "epochs": 3}}
RECIPE = "{kind: standard, epochs: 20, lr: 0.02}"
STEP = f"[{{kind: finetuned, network: {{kind: mlp, hidden: [8], train: {RECIPE}}}}}]"


def features(data):
    step = Finetuned(network=MLP)
    return with_features(data, [(step, step.identity())], [torch.device("cpu")])


def test_it_reads_the_training_labels_and_no_others():
    data = Blobs().load().reserve(0.3)
    found = features(data)
    assert found.train.x.shape == (len(data.train), 8)
    for name in data.splits:
        split = data.splits[name]
        again = features(data.with_splits({name: replace(split, y=split.y.roll(1))}))
        assert again.test.x.equal(found.test.x) == (name != "train")


def test_all_heads_and_seeds_share_one_training(shifted, monkeypatch):
    epochs, epoch = [], Standard._epoch
    monkeypatch.setattr(Standard, "_epoch", lambda *given: epochs.append(epoch(*given)))
    assert shifted.run("{kind: erm}", "{kind: dare}", features=STEP, seeds="[0, 1]").exit_code == 0
    assert len(epochs) == 20 and all(row["certified"] > 0.85 for row in shifted.rows(budget=0))
    assert "trained on the training labels" in shifted.results().board.features[0]


def test_it_is_refused_where_labels_may_change(project):
    result = project.run("{kind: exact_ridge}", features=STEP)
    assert result.exit_code == 2 and "learns from the training classes" in " ".join(
        result.output.split()
    )
    stored = harness("features", project.suite, "--out", project.folder / "f.safetensors")
    assert stored.exit_code == 2 and "cannot be stored" in " ".join(stored.output.split())
    with pytest.raises(ValueError, match="say how to 'train'"):
        Finetuned(network={"kind": "mlp"})


def test_a_checkpoint_must_be_of_other_data_and_a_network_must_not_mix_its_batch(monkeypatch):
    with pytest.raises(ValueError, match="may know the labels"):
        Finetuned(network=MLP | {"checkpoint": "mine.pt"})
    monkeypatch.setattr(nn.Flatten, "forward", lambda _, x: x - x.mean(0))
    with pytest.raises(InputError, match="the rest of the batch"):
        features(Blobs().load())


def trained(keys, **train):
    data = Blobs(shape=[3, 8, 8]).load().train
    recipe = {"kind": "standard", "epochs": 1} | train
    network = Network.model_validate({"kind": "cnn", "batch_norm": True, "train": recipe} | keys)
    given = Data(x=data.x.float(), y=data.y, n_classes=int(data.y.max()) + 1, seed=0)
    return network.load(given), given


def test_a_head_that_is_fitted_first():
    def accuracy(**keys):
        network, data = trained({}, lr=1e-9, freeze_batch_norm=True, **keys)
        return (network(data.x).argmax(1) == data.y).double().mean()

    assert accuracy() < 0.6 and accuracy(head_first=100) > 0.85


def test_frozen_layers_and_statistics_stay():
    start, _ = trained({}, lr=1e-30, freeze_batch_norm=True)
    moved, _ = trained({"frozen": ["0", "1"]})
    same = {k for k, v in start.state_dict().items() if v.allclose(moved.state_dict()[k])}
    assert same == {key for key in start.state_dict() if key.startswith(("body.0.", "body.1."))}
    assert not any(m.running_mean.any() for m in start.modules() if isinstance(m, nn.BatchNorm2d))
    with pytest.raises(InputError, match="no layer 'stem'"):
        trained({"frozen": ["stem"]})


def test_domainbeds_views_turn_a_tenth_grey():
    torch.manual_seed(0)
    views = domainbed_views(torch.rand(1, 3, 8, 8).expand(2000, -1, -1, -1))
    grey = (views[:, 0] == views[:, 1]).flatten(1).all(1).double().mean()
    assert 0.08 < grey < 0.12 and views.min() >= 0 and views.max() <= 1 + 1e-6
