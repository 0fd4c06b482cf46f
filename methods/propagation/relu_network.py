"""What the methods share: a suite's network, as a graph in float64.

Predictions come from that very graph, so a bound on it is a bound on the classifier.
"""

from abc import abstractmethod
from copy import deepcopy

import torch
from torch import Tensor, nn

from harness import Certificate, Data, Method, Model, Network, Task, ThreatModel
from harness.methods.baselines.undefended import Undefended
from harness.methods.propagation.graph import Graph
from harness.methods.propagation.tracing import trace
from harness.threat_models import Ball, Norm

LARGEST = 2**20  # values of one layer
SHRINK = 1 - 1e-9  # far more than float64's rounding
ROUNDING = 1e-11  # of the largest score: a smaller lead counts as none
FARTHEST = 1000  # radius that is searched, over the size of the input


class ReluMethod(Method):
    examples_per_shard = 50
    example = Undefended.example

    network: Network
    """The ReLU network to certify, which runs in float64."""

    def check(self, task: Task) -> None:
        if self.network.precision != "float32":
            raise ValueError("network runs in float64 here. Leave out its 'precision'.")
        self.model(as_graph(self.network.build(task), task.raw_shape, torch.device("cpu")))

    def fit(self, train: Data) -> "ReluModel":
        return self.model(as_graph(self.network.load(train), train.x.shape[1:], train.x.device))

    @abstractmethod
    def model(self, graph: Graph) -> "ReluModel": ...


class ReluModel(Model):
    examples_per_call = ReluMethod.examples_per_shard

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @abstractmethod
    def radii(self, x: Tensor, prediction: Tensor, norm: Norm) -> Tensor:
        """The certified radius of each flattened example."""

    def scores(self, x: Tensor) -> Tensor:
        return self.graph(x)

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        return self.scores(x).argmax(1)

    @torch.no_grad()
    def certify(self, x: Tensor, threat: ThreatModel) -> Certificate:
        assert isinstance(threat, Ball)
        prediction = self.predict(x)
        return Certificate(
            prediction, SHRINK * self.radii(x.flatten(1).double(), prediction, threat.norm)
        )

    def tolerance(self, x: Tensor) -> Tensor:
        return ROUNDING * self.scores(x).abs().amax(1)

    def leads(self, prediction: int) -> Tensor:
        """A row for each other class, which turns the scores into the prediction's lead over it."""
        classes = torch.cat(list(self.graph.basis(-1)))
        return classes[prediction] - torch.cat([classes[:prediction], classes[prediction + 1 :]])


def farthest(x: Tensor) -> Tensor:
    size: Tensor = x.norm(dim=-1)
    return FARTHEST * (1 + size)


@torch.no_grad()
def as_graph(network: nn.Module, shape: tuple[int, ...], device: torch.device) -> Graph:
    network = deepcopy(network).double().to(device).requires_grad_(False)
    noise = torch.randn(5, *shape, generator=torch.Generator().manual_seed(0), device="cpu")
    x = noise.double().to(device)
    graph, _ = trace(network, x[:2])
    if (size := max(node.size for node in graph.nodes)) > LARGEST:
        raise ValueError(
            f"network has a layer of {size:,} values, too large to bound. Keep to {LARGEST:,}, or "
            "use gaussian_smoothing."
        )
    # On other inputs, one at a time, and without what all scores share.
    expected = torch.cat([network(row.clone()) for row in x[2:].split(1)])
    difference = graph(x[2:]) - expected
    if not (difference - difference[:, :1]).abs().max() <= 1e-8 * expected.abs().max():
        raise ValueError(
            "network cannot be bounded: it does more than its traced layers do. Look for a view "
            "that is changed in place, or a step across the batch."
        )
    return graph
