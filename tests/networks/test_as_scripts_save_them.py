"""Checkpoints as training scripts write them, and models with their own names and forms."""

from argparse import Namespace
from pathlib import PurePosixPath

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch import nn
from torchvision import models

from harness import InputError, Network, Task
from harness.data.framing import FIXED
from harness.features.pretrained import Pretrained

TASK = Task(n_train=0, n_classes=2, raw_shape=(4,))
GOOD = {"1.weight": torch.arange(8.0).view(2, 4), "1.bias": torch.ones(2)}
OTHER = {key: -value for key, value in GOOD.items()}
CPU = torch.device("cpu")


def under(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


def loaded(tmp_path, content, **keys):
    torch.save(content, path := tmp_path / "w.ckpt")
    keys |= {"kind": "mlp", "hidden": [], "checkpoint": path}
    return Network.model_validate(keys).build(TASK)[-1].state_dict()["1.weight"]


@pytest.mark.parametrize(
    "content",
    [
        {"epoch": 1, "state_dict": under("model.", GOOD)},
        {
            "state_dict": GOOD,
            "args": Namespace(lr=0.1, out=PurePosixPath("a")),
            "best": np.float64(1),
        },
        {"model_dict": GOOD, "optimizer": {"state": {0: {"step": torch.ones(())}}}},
        {"loss": torch.ones(()), "model": {"net": GOOD}, "copy": dict(GOOD)},
    ],
    ids=["lightning", "timm", "domainbed", "nested"],
)
def test_a_script_s_checkpoint_loads(tmp_path, content):
    assert loaded(tmp_path, content).equal(GOOD["1.weight"])


@pytest.mark.parametrize(
    ("content", "key"),
    [
        ({"state_dict": OTHER, "state_dict_ema": GOOD}, "state_dict_ema"),
        ({"state_dict": under("model.", OTHER) | under("ema.module.", GOOD)}, "state_dict.ema"),
        (under("net.", GOOD) | {"normalise.mean": torch.ones(3)}, "net"),
    ],
)
def test_no_set_of_weights_is_chosen_in_silence(tmp_path, content, key):
    with pytest.raises(InputError, match=f"'{key}'.*checkpoint_key"):
        loaded(tmp_path, content)
    assert loaded(tmp_path, content, checkpoint_key=key).equal(GOOD["1.weight"])


@pytest.mark.parametrize("start", ["<!DOCTYPE html>", "version https://git-lfs", ""])
@pytest.mark.parametrize("name", ["w.pt", "w.safetensors"])
def test_a_file_that_is_no_checkpoint(tmp_path, start, name):
    (tmp_path / name).write_text(start)
    with pytest.raises(InputError, match=f"is no checkpoint: it begins with '{start}'"):
        Network.model_validate({"kind": "mlp", "checkpoint": tmp_path / name}).build(TASK)


def test_googlenet_is_the_same_by_either_route(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    path = tmp_path / "hub/checkpoints" / models.GoogLeNet_Weights.DEFAULT.url.rpartition("/")[2]
    path.parent.mkdir(parents=True)
    model, x = models.googlenet(init_weights=False), torch.rand(1, 3, 224, 224)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    torch.save(model.state_dict(), path)
    task = Task(n_train=0, n_classes=1000, raw_shape=(3, 224, 224), framing=FIXED)
    published, given, untransformed = (
        Network.model_validate({"kind": "torchvision", "name": "googlenet"} | keys).build(task)(x)
        for keys in ({}, {"checkpoint": path}, {"checkpoint": path, "transform_input": False})
    )
    assert published.equal(given) and not published.allclose(untransformed)


NETS = """
import numpy as np, torch
from torch import nn

class Net(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form, self.weights = form, torch.load(__file__.replace("nets.py", "linear.pt"))

    def forward(self, x):
        x = torch.from_numpy(np.copy(x.numpy())) if self.form == "numpy" else x
        z = x @ self.weights["1.weight"].T + self.weights["1.bias"]
        forms = {"dict": {"logits": z}, "squeezed": z.squeeze(), "tuple": (x, z)}
        return (forms | {"single": z[:, 1:]}).get(self.form, z)
"""


@pytest.mark.parametrize(
    ("form", "refusal"),
    [("dict", ""), ("squeezed", ""), ("numpy", ""), ("tuple", "a tuple"), ("single", "one score")],
)
def test_an_output_is_read_or_its_form_is_named(halfspace, form, refusal):
    (halfspace.folder / "nets.py").write_text(NETS)
    network = f"{{kind: factory, function: 'nets:Net', args: {{form: {form}}}}}"
    rows = (
        f"{{kind: undefended, network: {network}}}",
        halfspace.smoothing("n: 200", network=network),
    )
    result = halfspace.run(*rows, audit="{examples: 1, queries: 50}")
    if refusal:
        assert result.exit_code == 2 and refusal in result.stderr
    else:
        assert result.exit_code == 0 and halfspace.figures()[-1]["Clean accuracy"] == 1


def test_a_model_s_own_class_names_set_the_order(tmp_path):
    names = dict(enumerate(["Dog", "ant", "cat"]))
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4], depths=[1], id2label=names
    )
    (model := transformers.ResNetForImageClassification(config).eval()).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        '{"do_normalize": false, "do_resize": false}'
    )
    network, x = (
        Network.model_validate({"kind": "huggingface", "name": tmp_path}),
        torch.rand(2, 3, 8, 8),
    )

    def scores(*classes):
        return network.build(
            Task(n_train=0, n_classes=3, raw_shape=(3, 8, 8), class_names=classes)
        )(x)

    assert scores("ant", "cat", "dog").allclose(model(x).logits[:, [1, 2, 0]], atol=1e-5)
    assert scores("0", "1", "2").allclose(model(x).logits, atol=1e-5)
    with pytest.raises(InputError, match="another order"):
        scores("ant", "cat", "eel")


VIT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
VIT |= {"image_size": 32, "patch_size": 16}
FAMILIES = {
    "EfficientNet": (
        "EfficientNet",
        {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
    ),
    "MobileViT": ("MobileViT", {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7}),
    "CLIP": ("CLIP", {"vision_config": VIT, "text_config": VIT | {"vocab_size": 9}}),
    "ViTMAE": ("ViT", VIT),
    "Dinov2": ("Bit", VIT),
    "ConvNext": ("ConvNext", {"hidden_sizes": [4] * 4, "depths": [1] * 4}),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_features_follow_the_library_s_own_preprocessing(tmp_path, family):
    torch.manual_seed(0)
    processor_name, settings = FAMILIES[family]
    model = getattr(transformers, f"{family}Model")(
        getattr(transformers, f"{family}Config")(**settings)
    )
    for name, weights in model.named_parameters():  # so that the output depends on the input
        nn.init.kaiming_normal_(weights) if weights.ndim > 1 else weights.data.fill_(
            "bias" not in name
        )
    model.eval().save_pretrained(tmp_path)
    processor = getattr(transformers, f"{processor_name}ImageProcessor")()
    processor.save_pretrained(tmp_path)
    if family == "CLIP":  # as its whole processor is saved
        own = (old := tmp_path / "preprocessor_config.json").read_text()
        (tmp_path / "processor_config.json").write_text(f'{{"image_processor": {own}}}')
        old.unlink()
    x = torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    images = [Image.fromarray(each.permute(1, 2, 0).numpy()) for each in x]
    pixels = processor(images, do_resize=False, do_center_crop=False, return_tensors="pt")
    model.config.mask_ratio = 0.0
    output = getattr(model, "vision_model", model)(pixel_values=pixels["pixel_values"])
    expected = output.last_hidden_state[:, 0] if family == "ViTMAE" else output.pooler_output
    found = torch.cat(Pretrained(model=tmp_path, size=32).apply(x[:1], x[1:], CPU))
    assert (found - expected).abs().max() < 0.01 * (expected[0] - expected[1]).abs().max()
