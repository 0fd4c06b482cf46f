"""An image model gets what its own library would give it."""

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torchvision.models import ResNet18_Weights

from harness import InputError, Network, Task
from harness.data import Dataset, as_float
from harness.data.framing import Framing
from harness.suite.readers import readers_of
from support import blobs, training_data

PROCESSORS = {
    "ConvNextImageProcessor": {"size": {"shortest_edge": 16}, "crop_pct": 0.7},
    "ViTImageProcessor": {"size": {"height": 16, "width": 16}},
    "BeitImageProcessor": {
        "size": {"height": 20, "width": 20},
        "do_center_crop": True,
        "crop_size": {"height": 16, "width": 16},
    },
}


def photo(width, height, seed=0):
    noise = np.random.default_rng(seed).integers(256, size=(8, 8, 3), dtype=np.uint8)
    return Image.fromarray(noise).resize((width, height))


@pytest.mark.parametrize("sizes", [[(40, 30)] * 2, [(16, 16)] * 2, [(40, 30), (25, 33)]])
@pytest.mark.parametrize("name", PROCESSORS)
def test_a_transformers_model_gets_its_processors_pixels(tmp_path, name, sizes):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "model")
    (processor := getattr(transformers, name)(**PROCESSORS[name])).save_pretrained(
        tmp_path / "model"
    )
    images = [photo(*size, seed) for seed, size in enumerate(sizes)]
    for label, image in enumerate(images):
        (tmp_path / f"photos/{label}").mkdir(parents=True)
        image.save(tmp_path / f"photos/{label}/a.png")
    network = Network.model_validate({"kind": "huggingface", "name": "model"}, context=tmp_path)

    def pixels(**keys):
        dataset = Dataset.model_validate({"kind": "images", "path": tmp_path / "photos", **keys})
        data = dataset.read_by(readers_of([network])).load()
        shape = tuple(data.test.x.shape[1:])
        task = Task(n_train=0, n_classes=2, raw_shape=shape, framing=data.framing)
        return network.build(task)[:-1](as_float(data.test.x))

    own = processor(images, return_tensors="pt")["pixel_values"]
    assert pixels().sub(own).abs().mean() < 0.01 > pixels(size=16).sub(own).abs().mean()
    with pytest.raises(InputError, match="own processor"):
        pixels(size=24)


def test_the_framing_of_torchvision_and_timm_is_measured():
    measured = Framing.of(ResNet18_Weights.DEFAULT.transforms())
    assert (measured.size, measured.crop, measured.filter) == (256, (224, 224), "bilinear")
    measured = Network.model_validate({"kind": "timm", "name": "resnet18.a1_in1k"}).framing()
    assert (measured.size, measured.crop, measured.filter) == (235, (224, 224), "bicubic")


def test_a_timm_checkpoint_needs_its_order_of_classes_where_two_are_usual(tmp_path):
    model = timm.create_model("test_resnet", num_classes=2).eval()
    torch.save(model.state_dict(), tmp_path / "m.pt")
    keys = {"kind": "timm", "name": "test_resnet", "checkpoint": tmp_path / "m.pt"}
    task = Task(n_train=0, n_classes=2, raw_shape=(3, 32, 32), class_names=["Pine", "oak"])
    with pytest.raises(InputError, match="order these classes as oak, Pine"):
        Network.model_validate(keys).build(task)
    built = Network.model_validate(keys | {"classes": ["oak", "Pine"]}).build(task)
    x = torch.rand(3, 3, 32, 32)
    assert built.body(x).allclose(model(x).flip(1))


def test_a_backbone_is_trained_with_its_head():
    from harness.methods.learners.erm import Erm

    keys = {"kind": "mlp", "hidden": [16], "train": {"kind": "standard", "epochs": 2}}
    train = training_data(Erm(), *blobs(60), 3)
    whole, trunk = (
        Network.model_validate(keys | {"headless": h}).load(train) for h in (False, True)
    )
    assert trunk(train.x).shape == (60, 16)
    assert next(trunk.parameters()).equal(next(whole.parameters()))
