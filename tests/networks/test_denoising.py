from types import SimpleNamespace

import pytest
import torch
from diffusers import DDPMScheduler, UNet2DModel
from transformers import Dinov2Config, Dinov2Model

from harness import Data, InputError, Network, Task
from harness.methods.gaussian.gaussian_smoothing import GaussianSmoothing
from harness.methods.gaussian.recipes import SmoothAdv
from harness.networks.architectures import CifarResnet
from harness.networks.diffusion import OneStep

TASK = Task(n_train=8, n_classes=2, raw_shape=(3, 8, 8))


def images(count, side=8):
    generator = torch.Generator().manual_seed(0)
    y = torch.arange(count) % 2
    x = 0.3 * torch.rand(count, 3, side, side, generator=generator) + 0.5 * y[:, None, None, None]
    return Data(x=x, y=y, n_classes=2, seed=0, keeps=True)


@pytest.fixture
def ddpm(tmp_path):
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = UNet2DModel(8, block_out_channels=[8], layers_per_block=1, norm_num_groups=2, **blocks)
    for part in (unet, DDPMScheduler()):
        part.save_pretrained(tmp_path / "ddpm")
    return {"kind": "diffusion", "name": str(tmp_path / "ddpm")}


@pytest.mark.parametrize("sigma", [0.12, 0.5, 1])
def test_a_step_agrees_with_the_library_s_own(sigma):
    scheduler, clean = DDPMScheduler(), images(4).x
    noise, seen = torch.randn_like(clean), []

    def oracle(x, step):
        seen.append((x, step))
        return SimpleNamespace(sample=noise)

    denoiser = OneStep(oracle, scheduler.alphas_cumprod, sigma)
    assert 1 <= denoiser.level / (2 * sigma) < 1.02
    assert torch.allclose(denoiser(clean + denoiser.level / 2 * noise), clean, atol=1e-5)
    [(given, step)] = seen
    expected = scheduler.add_noise(2 * clean - 1, noise, torch.tensor(step))
    assert torch.allclose(given, expected, atol=1e-5)


def test_a_denoiser_before_a_frozen_backbone_with_a_trained_head(ddpm, tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    Dinov2Model(Dinov2Config(image_size=8, patch_size=4, **sizes)).save_pretrained(tmp_path / "vit")
    (tmp_path / "vit/preprocessor_config.json").write_text('{"do_normalize": false}')
    backbone = {"kind": "huggingface", "name": str(tmp_path / "vit"), "denoiser": ddpm}
    with pytest.raises(InputError, match="'train' a head"):
        GaussianSmoothing(sigma=0.25, network=backbone).network.build(TASK)
    trained = backbone | {"frozen": True, "train": {"kind": "gaussian", "epochs": 1}}
    network = GaussianSmoothing(sigma=0.25, network=trained).network
    assert network.denoiser.sigma == 0.25 and network.examine(TASK)
    before, after = (n.state_dict() for n in (network.build(TASK), network.load(images(8))))
    changed = {name for name in before if not before[name].equal(after[name])}
    assert changed == {"body.model.classifier.weight", "body.model.classifier.bias"}


def test_a_frozen_network_keeps_its_statistics():
    declared = {"kind": "cnn", "batch_norm": True, "frozen": True, "train": {"kind": "standard"}}
    network = Network.model_validate(declared)
    before, after = (n.state_dict() for n in (network.build(TASK), network.load(images(8))))
    assert sum(not before[name].equal(after[name]) for name in before) == 2


@pytest.mark.parametrize(
    ("keys", "shape", "cause"),
    [
        ({}, (3, 8, 8), "'sigma'"),
        ({"sigma": 99}, (3, 8, 8), "up to"),
        ({"sigma": 1}, (3, 9, 9), "shape"),
    ],
)
def test_a_denoiser_that_does_not_fit_is_refused(ddpm, keys, shape, cause):
    with pytest.raises(InputError, match=cause):
        Network.model_validate(ddpm | keys).body(shape, 2)


@pytest.mark.parametrize("shape", [(1, 2, 2), (4,)])
def test_smoothadv_keeps_only_pixels_in_their_range(shape):
    seen, network = [], torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 2))
    network.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    x = torch.rand(16, *shape, generator=torch.Generator().manual_seed(0))
    SmoothAdv(sigma=1e-6, epsilon=2).loss(network, x, torch.arange(16) % 2, progress=1)
    assert (seen[-1] - x).flatten(1).norm(dim=1).min() > 0.1
    assert bool((seen[-1] - 0.5).abs().max() < 0.501) == (len(shape) == 3)


def test_a_checkpoint_that_only_centres_its_inputs_is_noticed(tmp_path):
    train = images(64)
    # The classes differ by their contrast, so the scale of the inputs decides the answer.
    noise = torch.randn(train.x.shape, generator=torch.Generator().manual_seed(0))
    train = Data(**vars(train) | {"x": 0.47 + noise * (0.08 + 0.16 * train.y)[:, None, None, None]})
    recipe = {"kind": "standard", "epochs": 6, "batch_size": 8}
    for name, keys in (("salman", {"std": [1.0] * 3}), ("cohen", {})):
        body = CifarResnet(depth=8, train=recipe, **keys).load(train).body
        torch.save({f"1.{k}": v for k, v in body.state_dict().items()}, tmp_path / name)
        network = CifarResnet(depth=8, checkpoint=tmp_path / name, **keys).load(train)
        assert (network(train.x).argmax(1) == train.y).double().mean() > 0.9
    with pytest.raises(ValueError, match=r"std: \[1, 1, 1\]"):
        CifarResnet(depth=8, checkpoint=tmp_path / "salman").load(train)
