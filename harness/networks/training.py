"""The one minibatch training loop, and training recipes that save a checkpoint every epoch."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Literal, TypeVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from harness.contracts.kinds import Kind, code_of
from harness.contracts.method import Data, Task, seed_globals
from harness.contracts.splits import as_float
from harness.networks.augmentation import domainbed_views, shift_and_mirror
from harness.networks.execution import Autocast, channels_last
from harness.utils.cache import seed_from
from harness.utils.hardware import Precision, in_bfloat16
from harness.utils.progress import console, track

MOMENTUM = 0.9
LARGE = 3 * 96**2  # values in an image, above which channels last is faster in float32 too
HEAD_L2 = 1e-3  # of a head that is fitted first
CHECK_EVERY = 100  # steps between checks of the loss, each of which waits for the GPU

T = TypeVar("T")


def train_loop(
    optimiser: torch.optim.Optimizer,
    loss: Callable[[T], Tensor],
    steps: Iterable[T],
    lr: Callable[[T], float] | None = None,
    advice: str = "Lower 'lr'.",
) -> None:
    """Take one optimiser step on `loss(step)` for each item of `steps`, at the rate `lr(step)`.

    A loss that becomes NaN or infinite raises a ValueError that ends in `advice`.
    """
    value = torch.zeros(())
    for count, step in enumerate(steps, start=1):
        if lr:
            for group in optimiser.param_groups:
                group["lr"] = lr(step)
        value = loss(step)
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
        if count % CHECK_EVERY == 0 and not value.isfinite():
            break
    optimiser.zero_grad()  # frees the gradients
    if not value.isfinite():
        raise ValueError(f"the loss became {value.item()}. {advice}")


class Training(Kind, family="training"):
    """A training recipe: a loss, an optimiser and a learning rate schedule."""

    epochs: PositiveInt = 10
    """Passes over the training examples."""
    batch_size: PositiveInt = 128
    """The most examples in a batch; an epoch is cut into batches of nearly equal size."""
    optimiser: Literal["adam", "sgd"] = "adam"
    """`adam` is AdamW, and `sgd` has momentum 0.9."""
    lr: PositiveFloat = 0.002
    """The initial learning rate."""
    schedule: Literal["cosine", "thirds"] = "cosine"
    """Cosine decay of the learning rate to 0, or division by 10 after each third."""
    weight_decay: NonNegativeFloat = 0.0
    """The optimiser's weight decay, which is decoupled for `adam`."""
    augment: bool | Literal["domainbed"] = False
    """Augments images with flips and shifts of up to 4 pixels, or with DomainBed's flips, crops and
    changes of colour.
    """
    head_first: PositiveInt | None = None
    """First fits the last linear layer alone, on so many examples, so that a random one does not
    spoil pretrained features (Kumar et al., 2022).
    """
    freeze_batch_norm: bool = False
    """Keeps the statistics that BatchNorm layers were loaded with."""
    examples: PositiveInt | None = None
    """Trains on a random subset of this size; null uses all training examples."""
    precision: Precision = "float32"
    """The precision of the forward pass; `auto` is bfloat16 where the hardware gains."""

    @abstractmethod
    def loss(self, network: nn.Module, x: Tensor, y: Tensor, progress: float) -> Tensor:
        """Return the loss of one batch. `progress` goes from 0 to 1 over the training."""

    def check(self, task: Task) -> None:
        if not task.n_train:
            raise ValueError("the data set gives no training examples. Bring a checkpoint.")
        if self.augment and len(task.raw_shape) != 3:
            raise ValueError("'augment' crops and mirrors images, and these inputs are not images.")

    def run(self, network: nn.Sequential, train: Data, start: str) -> None:
        """Train the network's body in place, or resume. `start` is a hash of its initial state."""
        checkpoint = train.checkpoint(
            start, self.config(), code_of(self), train.seed, train.x, train.y
        )
        body = network[-1]
        order = torch.randperm(len(train.y), generator=torch.Generator().manual_seed(train.seed))
        rows = order[: self.examples].to(train.x.device)
        with checkpoint.lock():
            done, moments = _restore(body, checkpoint.load())
            if done == self.epochs:  # torch takes seconds to make its first optimiser
                return
            if self.head_first and not done:
                some = rows[: self.head_first]
                _fit_head(network, train.x[some], train.y[some], self.batch_size)
            running: nn.Module = network
            if in_bfloat16(self.precision, rows.device):  # it is fast only with channels last
                running = Autocast(channels_last(network), bfloat16=True)
            elif train.x[0].numel() > LARGE:
                channels_last(network)
            optimiser = self._optimiser(body)
            optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
            if train.keeps:
                console.print(f"Training ({self.kind}) from epoch {done + 1} of {self.epochs}")
            for epoch in track(range(done, self.epochs), "epochs"):
                seed_globals(seed_from(train.seed, epoch), train.x)  # so resuming changes nothing
                in_training(body, self.freeze_batch_norm)
                self._epoch(running, optimiser, train, rows, epoch)
                checkpoint.save(_state(body, optimiser, epoch + 1))

    def _optimiser(self, body: nn.Module) -> torch.optim.Optimizer:
        if self.optimiser == "sgd":
            return torch.optim.SGD(
                body.parameters(), self.lr, MOMENTUM, weight_decay=self.weight_decay
            )
        return torch.optim.AdamW(body.parameters(), self.lr, weight_decay=self.weight_decay)

    def _epoch(
        self,
        network: nn.Module,
        optimiser: torch.optim.Optimizer,
        train: Data,
        rows: Tensor,
        epoch: int,
    ) -> None:
        shuffled = rows[torch.randperm(len(rows), device=rows.device)]
        # Nearly equal sizes: a last batch of one would break BatchNorm.
        batches = shuffled.tensor_split(math.ceil(len(rows) / self.batch_size))

        def progress(step: int) -> float:
            return (epoch + step / len(batches)) / self.epochs

        def lr(step: int) -> float:
            if self.schedule == "cosine":
                return self.lr * ((1 + math.cos(math.pi * progress(step))) / 2)
            return self.lr * 0.1 ** int(3 * progress(step))

        def loss(step: int) -> Tensor:
            x, y = as_float(train.x[batches[step]]).float(), train.y[batches[step]]
            if self.augment:
                x = domainbed_views(x) if self.augment == "domainbed" else shift_and_mirror(x)
            return self.loss(network, x, y, progress(step))

        steps = track(range(len(batches)), "batches")
        train_loop(optimiser, loss, steps, lr, f"Lower 'lr': it diverged in epoch {epoch + 1}.")


class Standard(Training, kind="standard"):
    """Cross-entropy on the inputs as they are."""

    def loss(self, network: nn.Module, x: Tensor, y: Tensor, progress: float) -> Tensor:
        return nn.functional.cross_entropy(network(x), y)


def in_training(network: nn.Module, freeze_batch_norm: bool) -> None:
    """Puts a network in training mode, but for BatchNorm layers whose statistics are to stay."""
    for layer in network.train().modules():
        if freeze_batch_norm and isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.eval()


def _fit_head(network: nn.Module, x: Tensor, y: Tensor, batch_size: int) -> None:
    """Logistic regression on what the last linear layer reads."""
    if not (linear := [layer for layer in network.modules() if isinstance(layer, nn.Linear)]):
        raise ValueError("'head_first' needs a network that ends in a linear layer.")
    head, read = linear[-1], list[Tensor]()
    with torch.no_grad(), head.register_forward_pre_hook(lambda _, given: read.append(given[0])):
        for part in x.split(batch_size):
            network(as_float(part).float())
    features = torch.cat(read)
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> float:
        optimiser.zero_grad()
        value = nn.functional.cross_entropy(head(features), y)
        value = value + HEAD_L2 / 2 * features.square().mean() * head.weight.square().sum()
        value.backward()
        return value.item()

    optimiser.step(loss)
    optimiser.zero_grad()


def _state(body: nn.Module, optimiser: torch.optim.Optimizer, epochs: int) -> dict[str, Tensor]:
    state = {f"weights/{name}": tensor for name, tensor in body.state_dict().items()}
    for number, moments in optimiser.state_dict()["state"].items():
        state |= {f"{number}/{name}": tensor for name, tensor in moments.items()}
    return state | {"epochs": torch.tensor(epochs)}


def _restore(
    body: nn.Module, state: dict[str, Tensor] | None
) -> tuple[int, dict[int, dict[str, Tensor]]]:
    """Load saved weights, and return the number of finished epochs and the optimiser's state."""
    if state is None:
        return 0, {}
    epochs = int(state.pop("epochs"))
    parts: dict[str, dict[str, Tensor]] = {}
    for key, tensor in state.items():
        part, _, name = key.partition("/")
        parts.setdefault(part, {})[name] = tensor
    body.load_state_dict(parts.pop("weights"))
    return epochs, {int(number): tensors for number, tensors in parts.items()}
