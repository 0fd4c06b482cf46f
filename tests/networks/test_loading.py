"""Networks that users bring."""

import os
from collections import OrderedDict

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torchvision.models.resnet import BasicBlock, ResNet18_Weights, resnet18

from harness import Data, Network, Task
from harness.errors import InputError

IMAGES = Task(n_train=0, n_classes=10, raw_shape=(3, 32, 32))
CIFAR_MEAN, CIFAR_STD = torch.tensor([[0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.2010]])[
    ..., None, None
]
X = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))

FACTORIES = """
import torch
from torch import nn
from layers import Gain

def plain(gain=1):
    return nn.Sequential(nn.Identity(), nn.Linear(16, 2), Gain(gain))

def dropout():
    class Stubborn(nn.Dropout):
        def train(self, mode=True):
            return self
    return nn.Sequential(Stubborn(), nn.Linear(16, 2))

def batchwise():
    class Centre(nn.Module):
        def forward(self, x):
            return x - x.mean(0)
    return nn.Sequential(Centre(), nn.Linear(16, 2))

def mirror():
    class Mirror(nn.Module):
        def forward(self, x):
            return 1 - x
    return Mirror()

def rescales():
    class Guess(nn.Module):
        def forward(self, x):
            return x / 255 if x.max() > 2 else x
    return nn.Sequential(Guess(), nn.Linear(16, 2))

def hidden(folder):
    class Hidden(nn.Module):
        weights = torch.load(f"{folder}/linear.pt")
        def forward(self, x):
            return x @ self.weights["1.weight"].T + self.weights["1.bias"]
    return Hidden()

def three(): return nn.Linear(16, 3)
def narrow(): return nn.Linear(5, 2)
def nothing(): return None
def raises(): raise KeyError("lost")
"""
LAYERS = """
from torch import nn

class Gain(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = gain

    def forward(self, x):
        return self.gain * x
"""


def network(folder, **keys):
    return Network.model_validate(keys, context=folder)


def with_statistics(model):
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.1), layer.running_var.uniform_(1, 2)
    return model.eval()


def reference_resnet(blocks):
    """Built from torchvision's blocks, under the names in Cohen et al.'s checkpoints."""
    layers = OrderedDict(conv1=nn.Conv2d(3, 16, 3, padding=1, bias=False), bn1=nn.BatchNorm2d(16))
    layers["relu"] = nn.ReLU()
    for stage, width in enumerate((16, 32, 64), start=1):
        first = BasicBlock(16, 16)
        if stage > 1:
            shortcut = nn.Conv2d(width // 2, width, 1, 2, bias=False), nn.BatchNorm2d(width)
            first = BasicBlock(width // 2, width, 2, nn.Sequential(*shortcut))
        rest = (BasicBlock(width, width) for _ in range(blocks - 1))
        layers[f"layer{stage}"] = nn.Sequential(first, *rest)
    layers.update(avgpool=nn.AvgPool2d(8), flatten=nn.Flatten(), fc=nn.Linear(64, 10))
    return with_statistics(nn.Sequential(layers))


def test_the_reference_resnet_110(tmp_path):
    model = reference_resnet(18)
    weights = {f"1.{k}": v for k, v in model.state_dict().items() if "num_batches" not in k}
    saved = {"epoch": 90, "arch": "cifar_resnet110", "state_dict": weights, "optimizer": {}}
    torch.save(saved, tmp_path / "checkpoint.pth.tar", _use_new_zipfile_serialization=False)
    declared = network(tmp_path, kind="cifar_resnet", checkpoint="checkpoint.pth.tar")
    train = Data(x=X, y=torch.zeros(4), n_classes=10, seed=0)
    fast = declared.executable(declared.load(train), train)
    assert torch.allclose(fast(X), model((X - CIFAR_MEAN) / CIFAR_STD), atol=1e-4)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in fast.modules())


@pytest.mark.parametrize("prefix", ["", "module.", "1.module.", "module.1.", "_orig_mod."])
def test_wrappers_prefixes(tmp_path, prefix):
    model = reference_resnet(1)
    save_file({prefix + k: v for k, v in model.state_dict().items()}, tmp_path / "w.safetensors")
    built = network(tmp_path, kind="cifar_resnet", depth=8, checkpoint="w.safetensors").build(
        IMAGES
    )
    assert torch.allclose(built(X), model((X - CIFAR_MEAN) / CIFAR_STD), atol=1e-5)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w, _: {k: v for k, v in w.items() if k != "fc.bias"}, "such as 'fc.bias'"),
        (lambda w, _: w | {"extra": torch.ones(1)}, "such as 'extra'"),
        (lambda w, _: w | {"module.fc.bias": w["fc.bias"]}, "twice"),
        (lambda w, _: w | {"fc.bias": torch.ones(3)}, "size mismatch for fc.bias"),
        (lambda w, _: {"epoch": 3}, "holds no state dict"),
        (lambda w, _: nn.Linear(1, 1), "could run code"),
        (lambda w, path: {"state_dict": w, "args": Payload(path)}, "could run code"),
    ],
)
def test_weights_load_strictly_and_run_no_code(tmp_path, change, message):
    torch.save(change(reference_resnet(1).state_dict(), tmp_path / "ran"), tmp_path / "w.pt")
    with pytest.raises(InputError, match=message):
        network(tmp_path, kind="cifar_resnet", depth=8, checkpoint="w.pt").build(IMAGES)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["torchvision", "timm"])
def test_libraries_by_name_with_a_checkpoint(tmp_path, kind):
    model = with_statistics(resnet18(num_classes=10))
    weights = {f"1.module.{key}": value for key, value in model.state_dict().items()}
    torch.save({"arch": "resnet18", "state_dict": weights}, tmp_path / "w.pth.tar")
    declared = network(tmp_path, kind=kind, name="resnet18", checkpoint="w.pth.tar", size=40)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    resized = nn.functional.interpolate(X, 40, mode="bilinear")
    assert torch.allclose(declared.build(IMAGES)(X), model((resized - mean) / std), atol=1e-4)
    assert "outside_data" not in declared.uses
    assert "outside_data" in network(tmp_path, kind=kind, name="resnet18").uses


def test_torchvisions_published_weights_from_a_stand_in_download(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    file = tmp_path / "hub" / "checkpoints" / ResNet18_Weights.DEFAULT.url.rpartition("/")[2]
    file.parent.mkdir(parents=True)
    declared, model = network(tmp_path, kind="torchvision", name="resnet18"), resnet18()
    torch.save(model.state_dict(), file)
    assert torch.equal(declared.build(IMAGES).body.fc.weight, model.fc.weight)
    with pytest.raises(ValueError, match="of 10 classes"):
        declared.examine(IMAGES)
    torch.save(Payload(tmp_path / "ran"), file)
    with pytest.raises(InputError, match="could not be fetched"):
        declared.build(IMAGES)
    assert not (tmp_path / "ran").exists()


def test_a_transformers_folder(tmp_path):
    from transformers import ResNetConfig, ResNetForImageClassification, ResNetModel

    config = ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], num_labels=10)
    model = ResNetForImageClassification(config).eval()
    for name, saved in (("whole", model), ("headless", ResNetModel(config))):
        saved.save_pretrained(tmp_path / name)
        settings = (
            '{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.2, 0.2, 0.2], "do_resize": false}'
        )
        (tmp_path / name / "preprocessor_config.json").write_text(settings)
    declared = network(tmp_path, kind="huggingface", name="whole")
    assert torch.allclose(declared.build(IMAGES)(X), model((X - 0.5) / 0.2).logits, atol=1e-5)
    assert str(tmp_path) not in str(declared.config())
    with pytest.raises(InputError, match="lacks 'classifier"):
        network(tmp_path, kind="huggingface", name="headless").build(IMAGES)


@pytest.fixture
def own(halfspace):
    """Runs an undefended network, in a folder with the user's own code."""
    (halfspace.folder / "nets.py").write_text(FACTORIES)
    (halfspace.folder / "layers.py").write_text(LAYERS)
    return lambda keys: halfspace.run(
        f"{{kind: undefended, network: {keys}}}", audit="{examples: 1}"
    )


def test_a_factory_and_all_that_makes_its_result_stale(halfspace, own):
    keys = "{kind: factory, function: 'nets:plain', args: {gain: 2}, checkpoint: linear.pt}"
    assert own(keys).exit_code == 0 and halfspace.figures()[0]["Clean accuracy"] == 1
    assert str(halfspace.folder) not in str(halfspace.rows())
    assert "0 to run" in own(keys).stderr
    for name in ("nets.py", "layers.py"):
        for line, expected in (("# a comment\n", "0 to run"), ("EDITED = True\n", "1 to run")):
            with (halfspace.folder / name).open("a") as file:
                file.write(line)
            assert expected in own(keys).stderr
    halfspace.save_weights(-halfspace.normal, -halfspace.offset)
    assert "1 to run" in own(keys).stderr and halfspace.figures()[0]["Clean accuracy"] == 0


def test_weights_that_are_no_parameters_make_records_and_counts_stale(halfspace, own):
    keys = f"{{kind: factory, function: 'nets:hidden', args: {{folder: '{halfspace.folder}'}}}}"
    for sign, accuracy in ((1, 1), (-1, 0)):
        halfspace.save_weights(sign * halfspace.normal, sign * halfspace.offset)
        halfspace.run(halfspace.smoothing(network=keys), audit="{examples: 0}")
        assert halfspace.figures()[0]["Clean accuracy"] == accuracy


def test_projects_keep_their_own_modules_of_one_name(halfspace, monkeypatch):
    monkeypatch.chdir(halfspace.folder)
    for name, layers in (("a", LAYERS), ("b", LAYERS.replace("* x", "* -x"))):
        (halfspace.folder / name).mkdir()
        (halfspace.folder / name / "nets.py").write_text(FACTORIES)
        (halfspace.folder / name / "layers.py").write_text(layers)
    keys = "{kind: factory, function: 'a/nets.py:plain', checkpoint: linear.pt}"
    row = f"{{kind: undefended, network: {keys}}}"
    halfspace.run(row, row, flags=["--set", "methods.1.network.function=b/nets.py:plain"])
    assert [row["Clean accuracy"] for row in halfspace.figures()] == [1, 0]
    assert halfspace.rows()[-1]["params"]["network"]["function"] == "b/nets.py:plain"


def test_a_linked_checkpoint_on_the_command_line(halfspace):
    save_file(torch.load(halfspace.folder / "linear.pt"), halfspace.folder / "blob")
    (link := halfspace.folder / "model.safetensors").symlink_to("blob")
    halfspace.write(audit="{examples: 0}")
    assert halfspace.rerun("--set", f"methods.0.network.checkpoint={link}").exit_code == 0
    missing = halfspace.rerun("--set", "methods.0.network.checkpoint=lost.pt")
    assert missing.stderr.startswith("error: --set methods.0.network.checkpoint=lost.pt: ")


def test_an_installed_factory(own):
    keys = "{kind: factory, function: 'torch.nn:Linear', args: {in_features: 16, out_features: 2}}"
    assert own(keys).exit_code == 0


def test_a_denoiser_comes_first(halfspace, own):
    denoiser = "{kind: factory, function: 'nets.py:mirror'}"
    own(f"{{kind: mlp, hidden: [], checkpoint: linear.pt, denoiser: {denoiser}}}")
    assert halfspace.figures()[0]["Clean accuracy"] == 0


def test_evaluation_mode_is_forced(own):
    assert own("{kind: factory, function: 'nets:dropout'}").exit_code == 0


def test_two_checkpoints_of_one_name_are_two_rows(halfspace):
    (halfspace.folder / "other").mkdir()
    halfspace.save_weights(-halfspace.normal, -halfspace.offset, "other/linear.pt")
    both = f"[{halfspace.NETWORK}, {halfspace.NETWORK.replace('linear', 'other/linear')}]"
    halfspace.run(f"{{kind: linear_bounds, grid: {{network: {both}}}}}")
    assert [row["Clean accuracy"] for row in halfspace.figures()] == [1, 0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("{kind: mlp}", "would keep its random weights"),
        ("{kind: mlp, checkpoint: linear.pth}", "there is no file"),
        ("{kind: mlp, checkpoint: data.npz}", "data.npz is"),
        ("{kind: mlp, train: {kind: gaussian}}", "needs a 'sigma'"),
        ("{kind: cnn, train: {kind: standard}}", "needs images"),
        ("{kind: cifar_resnet, depth: 100, checkpoint: linear.pt}", "6 k + 2"),
        ("{kind: torchvision, name: resnet_50}", "Did you mean 'resnet50'?"),
        ("{kind: factory, function: 'nets:batchwise'}", "depend on the rest of the batch"),
        ("{kind: factory, function: 'nets:three'}", "gives the shape (4, 3)"),
        ("{kind: factory, function: 'nets:rescales'}", "depend on the rest of the batch"),
        ("{kind: factory, function: 'nets:narrow'}", "fails on inputs of shape (16,)"),
        ("{kind: factory, function: 'nets:nothing'}", "must return a torch.nn.Module"),
        ("{kind: factory, function: 'nets:raises'}", "KeyError: 'lost'"),
        ("{kind: factory, function: 'nets:plian'}", "Did you mean 'plain'?"),
        ("{kind: factory, function: 'nest:plain'}", "cannot be imported"),
    ],
)
def test_a_network_that_cannot_run_is_refused_before_any_work(halfspace, own, keys, message):
    result = own(keys)
    assert result.exit_code == 2 and message in result.stderr and not halfspace.out.exists()
    assert "suite.yaml:6" in result.stderr
