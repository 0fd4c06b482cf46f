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
from harness.networks.execution import Autocast, channels_last
from harness.utils.cache import seed_from
from harness.utils.hardware import Precision, in_bfloat16
from harness.utils.progress import console, track

MOMENTUM = 0.9
PADDING = 4  # pixels, for random crops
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
    augment: bool = False
    """Augments images with random shifts of up to 4 pixels and horizontal flips."""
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
            running: nn.Module = network
            if in_bfloat16(self.precision, rows.device):  # it is fast only with channels last
                running = Autocast(channels_last(network), bfloat16=True)
            optimiser = self._optimiser(body)
            optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
            if train.keeps:
                console.print(f"Training ({self.kind}) from epoch {done + 1} of {self.epochs}")
            for epoch in track(range(done, self.epochs), "epochs"):
                seed_globals(seed_from(train.seed, epoch), train.x)  # so resuming changes nothing
                body.train()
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
            x, y = train.x[batches[step]].float(), train.y[batches[step]]
            return self.loss(network, _crop_and_mirror(x) if self.augment else x, y, progress(step))

        steps = track(range(len(batches)), "batches")
        train_loop(optimiser, loss, steps, lr, f"Lower 'lr': it diverged in epoch {epoch + 1}.")


class Standard(Training, kind="standard"):
    """Cross-entropy on the inputs as they are."""

    def loss(self, network: nn.Module, x: Tensor, y: Tensor, progress: float) -> Tensor:
        return nn.functional.cross_entropy(network(x), y)


def _crop_and_mirror(x: Tensor) -> Tensor:
    count, _, height, width = x.shape
    top, left = torch.randint(2 * PADDING + 1, (2, count, 1), device=x.device)
    rows, columns = top + torch.arange(height).to(top), left + torch.arange(width).to(top)
    columns = torch.where(torch.rand(count, 1, device=x.device) < 0.5, columns, columns.flip(1))
    padded = nn.functional.pad(x, [PADDING] * 4)
    cropped = padded.take_along_dim(rows[:, None, :, None], 2)
    return cropped.take_along_dim(columns[:, None, None, :], 3)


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
