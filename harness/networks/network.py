"""The base class of networks: loading their weights, and preprocessing their inputs."""

from abc import abstractmethod
from collections import OrderedDict
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from harness.contracts.kinds import Kind, code_of, find_parts
from harness.contracts.method import Data, Task, seed_globals
from harness.data.dataset import DataPath
from harness.data.framing import Framing
from harness.errors import InputError, first_line, suggest
from harness.networks.execution import Executable, agree
from harness.networks.outputs import Scores, class_order, describe_output
from harness.networks.resizing import Reframe, still_needed
from harness.networks.training import Training
from harness.networks.weights import load_weights
from harness.utils.cache import digest, seed_from
from harness.utils.memory import require_memory

Statistics = tuple[list[float], list[float]]  # a mean and a deviation per channel


class Normalise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: list[float], std: list[float], axes: int) -> None:
        super().__init__()
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values).reshape(-1, *[1] * (axes - 1)))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std


class Network(Kind, family="network"):
    """A network on raw inputs: an optional denoiser, resizing and normalisation, then the body.

    Noise and perturbations come before all of these, so a radius is in the data's own units.
    """

    has_weights: ClassVar[bool] = False  # True if it needs neither a checkpoint nor training

    checkpoint: DataPath | None = None
    """A file of weights to load, beside the suite or in HARNESS_DATA_DIR."""
    checkpoint_key: str | None = None
    """Which weights to load, if the checkpoint holds several sets."""
    train: Training | None = None
    """How to train it, starting from any loaded weights; null leaves it as it is."""
    mean: list[float] | None = Field(None, min_length=1)
    """The mean to subtract from each input channel; null is the architecture's own, or 0."""
    std: list[PositiveFloat] | None = Field(None, min_length=1)
    """The standard deviation to divide each channel by; null is the architecture's own, or 1."""
    size: PositiveInt | None = None
    """Resizes images bilinearly to a square of so many pixels a side; null is a published
    classifier's own resizing and crop, or else none.
    """
    classes: list[str | int] | None = Field(None, min_length=2)
    """The data's name for each of its outputs; null takes its own names, or the data's order."""
    denoiser: "Network | None" = None
    """A network from noisy inputs to clean ones, which runs first and is never trained."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The precision of inference; noise is added before any rounding to bfloat16."""
    compile: bool = False
    """Runs inference through torch.compile."""
    outside_data: bool = False
    """Declares that its weights were trained on other data, which gives the row a badge."""
    label_free: bool = False
    """Declares that its loaded weights were made without the suite's training labels, which a
    certificate against changes to the training data needs.
    """
    frozen: bool | list[str] = False
    """Trains only the last linear layer, or all but the listed layers."""
    headless: bool = False
    """Leaves out the last linear layer, for a method that trains its own."""

    @abstractmethod
    def body(self, shape: tuple[int, ...], n_classes: int) -> tuple[nn.Module, Statistics | None]:
        """Build the architecture, and return it with the normalisation that it usually expects."""

    def with_scores(self, body: nn.Module, shape: tuple[int, ...], task: Task) -> nn.Module:
        """Wrap a body whose output is not plain scores in the order of the data's classes."""
        return body

    def framing(self) -> Framing | None:
        """How its own processor resizes and crops an image, if it has one."""
        return None

    def evidence(self, network: nn.Module, sample: Tensor) -> list[object]:
        """List what `fingerprint` must hash besides the network's settings, code and weights."""
        return []

    @property
    def uses(self) -> frozenset[str]:
        flags = {"outside_data": self.outside_data, "outside_weights": self.label_free}
        return frozenset({"raw_inputs", *filter(flags.get, flags)})

    @property
    def trained_elsewhere(self) -> bool:
        """Whether it was trained for this task outside the suite. Pretraining does not count."""
        return bool(self.checkpoint) or (self.has_weights and not (self.train or self.headless))

    @model_validator(mode="after")
    def _has_a_source_of_weights(self) -> Self:
        if not (self.has_weights or self.checkpoint or self.train or self.headless):
            raise InputError(
                f"this {self.kind} would keep its random weights. Give it a 'checkpoint', "
                "or say how to 'train' it, as in train: {kind: gaussian}."
            )
        if self.frozen and ((self.headless and self.frozen is True) or not self.train):
            raise InputError("'frozen' needs a head to 'train'. Add that, or remove it.", "frozen")
        if self.checkpoint_key and not self.checkpoint:
            raise InputError("'checkpoint_key' needs a 'checkpoint'.", "checkpoint_key")
        if self.classes and self.headless:
            raise InputError("without its head, it has no 'classes'. Remove them.", "classes")
        if self.denoiser and self.denoiser.train:
            raise InputError("only classifiers are trained. Give a checkpoint.", "denoiser")
        return self

    def build(self, task: Task, seed: int = 0) -> nn.Sequential:
        """Build the network as it is before training, on the CPU and in evaluation mode."""
        shape, layers = task.raw_shape, OrderedDict[str, nn.Module]()
        if task.spread is not None:
            layers["units"] = Normalise([0.0], (1 / task.spread).tolist(), 1)
        if self.denoiser:
            inner = replace(task, spread=None)
            layers["denoiser"] = self.denoiser.build(inner, seed).requires_grad_(False)
        if self.size:
            require_memory(100 * self.size**2, f"resizing to {self.size:,} pixels", "Lower 'size'.")
            shape = (shape[0], self.size, self.size)
            layers["resize"] = nn.Upsample(shape[1:], mode="bilinear")
        elif len(shape) == 3:
            side = shape[1], shape[2]
            if left := still_needed(self.framing(), task.framing, side):
                layers["resize"] = Reframe(left)
                shape = (shape[0], *(left.crop or left.resize(side)))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            body, usual = self.body(shape, task.n_classes)
        if usual or self.mean or self.std:
            mean, std = usual or ([0.0], [1.0])
            layers["normalise"] = Normalise(self.mean or mean, self.std or std, len(shape))
        if self.checkpoint:
            load_weights(body, self.checkpoint, "normalise" in layers, self.checkpoint_key)
        body = self.with_scores(body, shape, task)
        if self.classes:
            body = Scores(body, self._order(task))
        if self.headless and not self.train:  # else it is trained with its head
            self.remove_head(body)
        elif self.frozen:
            _freeze(body, self.frozen)
        return _eval_mode(nn.Sequential(layers | {"body": body}).float().cpu())

    def _order(self, task: Task) -> list[int]:
        if not (order := class_order(self.classes or (), task.class_names)):
            raise InputError(
                f"its 'classes' must name each of: {', '.join(task.class_names[:20])}."
            )
        return order

    def load(self, train: Data) -> nn.Sequential:
        """Build the network on the data's device, and train it if the suite says so."""
        task = Task(
            n_train=len(train.x),
            n_classes=train.n_classes,
            raw_shape=train.x.shape[1:],
            class_names=train.class_names,
            framing=train.framing,
            spread=train.spread,
            disclosed=train.disclosed,
        )
        network = self.build(task, train.seed).to(train.x.device)
        if self.train:
            self.train.run(network, train, self.fingerprint(network, train.x))
            # What is drawn next must not depend on how much of the training was cached.
            seed_globals(seed_from("trained", train.seed), train.x)
            if self.headless:
                self.remove_head(network[-1])
        return _eval_mode(network).requires_grad_(False)

    @staticmethod
    def remove_head(network: nn.Module) -> nn.Linear:
        """Remove the network's last linear layer in place, and return that layer."""
        linear = [(n, m) for n, m in network.named_modules() if n and isinstance(m, nn.Linear)]
        if not linear:
            raise InputError("the network must end in a linear layer, which is its head.")
        path, head = linear[-1]
        parent, _, name = path.rpartition(".")
        setattr(network.get_submodule(parent), name, nn.Identity())
        return head

    def executable(self, network: nn.Module, train: Data) -> nn.Module:
        """Wrap a loaded network for fast inference at the declared precision."""
        sample = _sample(train.x.shape[1:]).to(train.x.device)
        return Executable(network, sample, self.precision == "bfloat16", self.compile)

    def fingerprint(self, network: nn.Module, x: Tensor) -> str:
        """Hash the function that a built network computes on inputs such as x."""
        executed = ("precision", "compile", "outside_data", "label_free")
        config = {key: value for key, value in self.config().items() if key not in executed}
        sample = _sample(x.shape[1:]).to(x.device)
        parts = find_parts(Network, self)
        evidence = [item for part in parts for item in part.evidence(network, sample)]
        return digest(config, code_of(self), *evidence, *network.parameters(), *network.buffers())

    def examine(self, task: Task) -> str:
        """Check that the network is a classifier for this task, and return its fingerprint."""
        if self.train:
            self.train.check(task)
        network, sample = self.build(task), _sample(task.raw_shape)
        try:
            with torch.no_grad():
                together = network(sample.clone())
                alone = [network(row[None].clone()) for row in sample]
        except Exception as error:  # each architecture raises its own type
            raise ValueError(
                f"the network fails on inputs of shape {task.raw_shape} ({first_line(error)}). "
                "Check its 'size', 'mean' and 'std', and that it was made for this data."
            ) from error
        bare = self.headless and not self.train and isinstance(together, Tensor)
        width = together.shape[-1] if bare else task.n_classes
        for output, count in ((together, len(sample)), (alone[0], 1)):
            if not isinstance(output, Tensor) or output.shape != (count, width):
                raise ValueError(
                    f"for {count} inputs of {task.n_classes} classes, the network gives "
                    f"{describe_output(output, task.n_classes)}. It must give a tensor of scores "
                    f"of shape {(count, width)}."
                )
        if not together.isfinite().all():
            raise ValueError("the network gives NaN or infinite scores. Check its weights.")
        if not all(map(agree, alone, together)):
            raise ValueError(
                "even in evaluation mode, the network's scores are random or depend on the rest "
                "of the batch, so no certificate would hold. Look for dropout that is always on, "
                "BatchNorm without running statistics, or a maximum over the whole batch."
            )
        return self.fingerprint(network, sample)


# The type of a field that holds a network without its last layer, for the method to train.
Backbone = Annotated[
    Network, BeforeValidator(lambda v: v | {"headless": True} if isinstance(v, dict) else v)
]


def _freeze(body: nn.Module, names: bool | list[str]) -> None:
    if isinstance(names, list):
        layers = dict(body.named_modules())
        for name in names:
            if not name or name not in layers:
                raise InputError(f"there is no layer '{name}' to freeze. {suggest(name, layers)}")
            layers[name].requires_grad_(False).register_forward_pre_hook(_evaluating)
        return
    linear = [layer for layer in body.modules() if isinstance(layer, nn.Linear)]
    if not linear:
        raise InputError("a frozen network must end in a linear layer, which is trained.")
    body.requires_grad_(False).register_forward_pre_hook(_evaluating)
    linear[-1].requires_grad_()


def _evaluating(body: nn.Module, inputs: object) -> None:
    body.eval()  # or training would move BatchNorm's statistics, and use dropout


def _eval_mode(network: nn.Sequential) -> nn.Sequential:
    for layer in network.eval().modules():  # a layer may override train() and ignore eval()
        layer.training = False
    return network


def _sample(shape: tuple[int, ...]) -> Tensor:
    """Make test inputs of very different mean and range, one far outside [0, 1] as under noise."""
    noise = torch.rand(4, *shape, generator=torch.Generator().manual_seed(0), device="cpu")
    return torch.stack([noise[0], noise[1] / 4, 1 - noise[2] / 2, 15 * noise[3] - 7])
