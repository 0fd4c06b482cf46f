"""Feature extraction and fixed-n smoothing, each against a bare forward loop over its network.

The loop runs on inputs that are already on the device, at its best batch size and precision.
The networks have random weights, so nothing is downloaded.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from common import timed
from torch import Tensor, nn
from transformers import Dinov2Config, Dinov2Model

from harness import Data, Method, Task
from harness.features import Step, extract
from harness.methods.gaussian.gaussian_smoothing import GaussianSmoothing
from harness.threat_models import L2Ball
from harness.utils.environment import environment
from harness.utils.hardware import full_precision, in_bfloat16

SIZE = 140  # pixels
SECONDS = 1  # for each batch size


def save_backbone(folder: Path) -> nn.Module:
    """Saves a network with the shape of DINOv2-small."""
    network = Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518))
    network.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"do_normalize": False}))
    return network.eval()


@torch.no_grad()
def rate(forward: Callable[[Tensor], object], x: Tensor, seconds: float) -> float:
    timed(forward, x)  # the first call chooses kernels
    calls = max(round(seconds / timed(forward, x)[0]), 1)
    return calls * len(x) / timed(lambda: [None for _ in range(calls) if forward(x) is None])[0]


def bare(
    network: nn.Module, shape: tuple[int, ...], sizes: list[int], device: torch.device
) -> tuple[float, str]:
    """The best inputs a second, and the precision that gives them."""
    rates = {}
    for precision in ["float32", "bfloat16"][: 1 + in_bfloat16("auto", device)]:
        network.to(device, dtype := getattr(torch, precision))
        for size in sizes:
            x = torch.rand(size, *shape, device=device, dtype=dtype)
            rates[precision, size] = rate(network, x, SECONDS)
    precision, size = max(rates, key=rates.__getitem__)
    # Timed afresh, since the largest of several noisy rates is too large.
    network.to(dtype := getattr(torch, precision))
    x = torch.rand(size, *shape, device=device, dtype=dtype)
    return rate(network, x, 5 * SECONDS), precision


def report(name: str, ours: float, best: float, precision: str) -> None:
    rates = f"{ours:,.0f} inputs a second against {best:,.0f}, in {precision}"
    print(f"{name}: {rates}: {ours / best:.0%} of the bare loop (target: 85%)", flush=True)


def features(device: torch.device) -> None:
    sizes = [8, 16, 32, 64] if device.type == "cpu" else [128, 512, 2048]
    with TemporaryDirectory() as name, environment(HARNESS_CACHE_DIR=f"{name}/cache"):
        best, precision = bare(save_backbone(Path(name, "net")), (3, SIZE, SIZE), sizes, device)
        declared = {"model": f"{name}/net", "size": SIZE, "precision": precision}
        step = Step.model_validate({"kind": "pretrained", **declared})
        images = torch.randint(256, (round(30 * SECONDS * best), 3, 32, 32), dtype=torch.uint8)
        seconds, _ = timed(extract, [(step, step.identity())], images[1:], images[:1], [device])
    report("features", len(images) / seconds, best, precision)


def smoothing(device: torch.device, network: dict[str, object], shape: tuple[int, ...]) -> None:
    def method(**settings: object) -> Method:
        trained = network | {"train": {"kind": "gaussian", "epochs": 1}, "precision": precision}
        return GaussianSmoothing(sigma=0.5, network=trained, **settings)

    precision, task = "float32", Task(n_train=20, n_classes=10, raw_shape=shape)
    sizes = [32, 100, 400, 2000] if device.type == "cpu" else [1000, 4000, 16_000]
    best, precision = bare(method().network.build(task), shape, sizes, device)
    x, y = torch.rand(20, *shape, device=device), torch.arange(20, device=device) % 10
    model = method(n=round(2 * SECONDS * best)).seeded_fit(Data(x=x, y=y, n_classes=10, seed=0))
    model.certify(x[:1], threat := L2Ball(budgets=[0.5]))
    seconds, claim = timed(model.certify, x[1:5], threat)
    draws = int(claim.details["spent"].sum()) + 4 * model.method.n0
    report(f"smoothing a {network['kind']}", draws / seconds, best, precision)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", type=torch.device)
    device = parser.parse_args().device
    full_precision()
    print(f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    features(device)
    smoothing(device, {"kind": "cifar_resnet", "depth": 20}, (3, 32, 32))
    smoothing(device, {"kind": "cnn"}, (1, 28, 28))
