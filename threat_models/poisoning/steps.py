"""The steps of a walk under poisoning: every kind of edit, so that it can mix them."""

from collections.abc import Iterator

import torch
from torch import Tensor

from harness import Stride
from harness.threat_models.poisoning.edits import Edits

STRETCH = 100  # of an input, after which it outweighs the rest in a linear model
FAR = 30  # an outlier's distance, over the inputs' deviation


def poisoning_steps(stride: Stride[Edits], nearest: Tensor, deviation: float) -> Iterator[Edits]:
    """`nearest` has the training rows, by their distance from the target."""
    train, x, winner = stride.target.train, stride.target.x, stride.target.prediction
    rival, size = stride.rival, min(int(stride.size), len(train.y) + 1)
    nothing = Edits.inserting(x[None][:0], rival)
    done = stride.witness or nothing
    # Half of the data stays, as a method may need that much.
    spare = max(len(train.y) // 2 - len(done.deleted), 0)
    rows = nearest[~torch.isin(nearest, done.deleted)]
    own, rivals = rows[train.y[rows] == winner], nearest[train.y[nearest] == rival]

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape or (), generator=stride.generator, device="cpu")

    def copies(count: int, scale: float = 1e-4) -> Tensor:
        """Some values are moved, so that a hash tells them apart even if it rounds coarsely."""
        shape = count, *x.shape
        noise = (2 * uniform(*shape) - 1) * (uniform(*shape) < max(0.2, 2 / x.numel()))
        return x + scale * deviation * noise.to(x)

    def some(among: Tensor) -> Tensor:
        """At random, from near the front or from all."""
        reach = int(2 * size * (len(among) / (2 * size)) ** float(uniform())) + 1
        return among[:reach][uniform(min(reach, len(among))).argsort()[:size].to(among.device)]

    def step(
        deleted: Tensor = nothing.y, inserted: Tensor = nothing.x, label: int = rival
    ) -> Edits:
        added = Edits.inserting(inserted, label)
        both = (done.deleted, deleted[:spare]), (done.x, added.x), (done.y, added.y)
        return Edits(*map(torch.cat, both))

    yield step(inserted=copies(size))
    yield step(own[:size])
    yield step(own[: size // 2], copies(size - size // 2))
    yield step(inserted=STRETCH * copies(size))
    yield step(rows[train.y[rows] != rival][:size])
    yield step(inserted=x.expand(size, *x.shape))
    while True:
        scale, label = float(1e-4 ** uniform()), int(train.n_classes * uniform())
        yield step(inserted=copies(size, scale))
        yield step(some(own))
        yield step(inserted=copies(size, FAR ** (1 + float(uniform()))), label=label)
        yield step(inserted=copies(size, 0.3), label=rival if uniform() < 0.7 else label)
        yield step(some(rows.flip(0)))
        if len(rivals):  # duplicates, or the rival's examples moved towards the input
            yield step(inserted=train.x[some(rivals)].lerp(x, float(uniform().round() * uniform())))
        yield step(inserted=-(STRETCH ** float(uniform())) * copies(size), label=winner)
        deletions = int((size + 1) * uniform())
        yield step(own[:deletions], copies(size - deletions, scale))
