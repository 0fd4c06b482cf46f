"""The steps of a walk under label flips: the next few of a ranked list, or some at random."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from harness import Stride
from harness.threat_models.label_flips.flips import Flips


def flip_steps(
    stride: Stride[Flips], y: Tensor, ranked: Sequence[Flips], nearest: Tensor
) -> Iterator[Flips]:
    """All is on the host. `nearest` has the training rows, by their distance from the target."""
    winner, rival, size = stride.target.prediction, stride.rival, int(stride.size)
    done = stride.witness or Flips(y[:0], y[:0])
    unflipped = torch.ones_like(y, dtype=torch.bool).index_fill(0, done.index, False)

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape or (), generator=stride.generator, device="cpu")

    def step(flips: Flips, at_random: bool = False) -> Flips:
        places = (unflipped[flips.index] & (y[flips.index] != flips.label)).nonzero()[:, 0]
        if at_random and len(places):  # from near the front, or from all
            reach = int(2 * size * (len(places) / (2 * size)) ** float(uniform())) + 1
            places = places[:reach][uniform(min(reach, len(places))).argsort()]
        index, label = flips.index[places[:size]], flips.label[places[:size]]
        return Flips(torch.cat([done.index, index]), torch.cat([done.label, label]))

    def to(label: int, rows: Tensor) -> Flips:
        return Flips(rows, torch.full_like(rows, label))

    yield from map(step, [*ranked, to(rival, nearest), to(winner, nearest.flip(0))])
    while True:
        anywhere = uniform(len(y)).argsort()
        labels = (stride.target.train.n_classes * uniform(len(y))).long()
        yield step(ranked[int(len(ranked) * uniform())], at_random=True)
        yield step(to(rival, nearest[y[nearest] == winner]), at_random=True)
        yield step(Flips(anywhere, labels))
        yield step(to(rival, nearest), at_random=True)
        yield step(to(winner, nearest.flip(0)), at_random=True)
        yield step(to(int(labels[0]), nearest), at_random=True)
