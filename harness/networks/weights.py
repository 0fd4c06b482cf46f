"""Finds a network's weights in a checkpoint, and loads them strictly."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from harness.errors import InputError
from harness.networks.checkpoint_file import StateDict, state_dicts

WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile add to a key
NORMALISED = ".1."  # Cohen et al. and their successors save Sequential(normalisation, network)
# Heads that only training uses, in GoogLeNet and Inception, and counters that no output reads.
UNUSED = {"aux1", "aux2", "AuxLogits", "n_averaged", "num_batches_tracked"}


@dataclass(frozen=True)
class PrefixedTensors:
    """The tensors of one state dict whose keys have one prefix."""

    container: str
    prefix: str
    tensors: StateDict  # of the whole state dict

    @property
    def name(self) -> str:
        return f"{self.container}.{self.prefix}".strip(".")

    @property
    def weights(self) -> StateDict:
        own = (key for key in self.tensors if key.startswith(self.prefix))
        return {key.removeprefix(self.prefix): self.tensors[key] for key in own}


def load_weights(
    network: nn.Module, path: Path, behind_normalisation: bool, wanted: str | None = None
) -> None:
    own = {_unwrapped(key): key for key in network.state_dict() if _used(key)}
    found = list(_candidates(path, own))
    chosen = _choose(path, own, found, wanted)
    if f".{chosen.prefix}".endswith(NORMALISED) and not (behind_normalisation or wanted):
        raise InputError(
            f"{path} has its weights under '{chosen.prefix}'. If it was saved behind a normalising "
            "layer, give that layer's 'mean' and 'std'."
        )
    weights = chosen.weights
    if weights.keys() != own.keys():
        raise InputError(
            f"{path} does not fit this network: it lacks {_some(own.keys() - weights.keys())}, and "
            f"has {_some(weights.keys() - own.keys())} that the network lacks. Check the network's "
            "kind and settings."
        )
    try:
        network.load_state_dict({own[key]: tensor for key, tensor in weights.items()}, strict=False)
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise InputError(f"{path} does not fit this network: {cause}") from error


def _candidates(path: Path, own: Collection[str]) -> Iterator[PrefixedTensors]:
    for container, saved in state_dicts(path).items():
        tensors = {_unwrapped(key): tensor for key, tensor in saved.items() if _used(key)}
        if len(tensors) < sum(map(_used, saved)):
            raise InputError(f"{path} holds some weights twice, with and without 'module.'.")
        first = next(iter(own), "")
        prefixes = (key.removesuffix(first) for key in tensors if key.endswith(f".{first}"))
        yield from (PrefixedTensors(container, p, tensors) for p in dict.fromkeys(["", *prefixes]))


def _choose(
    path: Path, own: Collection[str], found: list[PrefixedTensors], wanted: str | None
) -> PrefixedTensors:
    """The set that has all of the network's weights, or else the one that comes nearest."""
    whole = [each for each in found if each.weights.keys() >= set(own)]
    names = ", ".join(f"'{each.name}'" for each in whole) or "none"
    if wanted is not None:
        for each in (each for each in [*whole, *found] if each.name == _unwrapped(wanted)):
            return each
        raise InputError(f"{path} has no weights under '{wanted}'. Those that fit: {names}.")
    if not whole:
        return max(found, key=lambda each: (len(each.weights.keys() & set(own)), len(each.weights)))
    chosen, weights = whole[0], whole[0].weights
    if not all(
        tensor.equal(other.weights[key])
        for other in whole[1:]
        for key, tensor in weights.items()
        if key in own
    ):
        raise InputError(
            f"{path} has several sets of weights: {names}. Name one as 'checkpoint_key'."
        )
    # Whatever else the state dict has may be a part of the model, such as its normalisation.
    prefixes = tuple(each.prefix for each in whole if each.container == chosen.container)
    if rest := [key for key in chosen.tensors if not key.startswith(prefixes)]:
        raise InputError(
            f"{path} has this network's weights under '{chosen.name}', beside {_some(rest)}. If "
            f"the network works without those, set checkpoint_key: {chosen.name}."
        )
    return chosen


def _used(key: str) -> bool:
    return UNUSED.isdisjoint(key.split("."))


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in WRAPPERS)


def _some(keys: Collection[str]) -> str:
    return f"{len(keys)} of the weights, such as '{min(keys)}'" if keys else "none"
