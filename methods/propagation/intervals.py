"""Interval bounds on every node of a graph, for a batch of balls (Gowal et al., 2019)."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from harness.methods.propagation.graph import Graph, Interval
from harness.threat_models import Norm

# Rewrites coefficients on a ReLU node as coefficients on its input, and a constant for each row.
ThroughRelu = Callable[[int, Tensor], tuple[Tensor, Tensor]]


def propagate(
    graph: Graph, x: Tensor, radius: Tensor, norm: Norm, bounds: list[Interval]
) -> Iterator[int]:
    """Appends each node's bounds to `bounds`, and yields its number, so they can be tightened."""
    x = x.to(graph.like.dtype).reshape(len(x), *graph.nodes[0].shape)
    slopes = graph.input_norms if norm.order == 2 else {}
    for number, node in enumerate(graph.nodes):
        reach = radius.view(-1, *[1] * len(node.shape))
        if not number:
            bounds.append(norm.box(x, reach))
        elif node.relu_of is not None:
            low, high = bounds[node.relu_of]
            bounds.append((low.relu(), high.relu()))
        elif node.maximum_of:
            (a, b), (c, d) = (bounds[each] for each in node.maximum_of)
            bounds.append((a.maximum(c), b.maximum(d)))
        else:
            middle, spread = node.bias, torch.zeros_like(reach)
            for term in node.terms:
                low, high = bounds[term.source]
                middle = middle + term.linear((high + low) / 2)
                if number not in slopes:
                    spread = spread + (term.absolute or term.linear)((high - low) / 2)
            spread = reach * slopes[number] if number in slopes else spread  # Cauchy-Schwarz
            bounds.append((middle - spread, middle + spread))
        yield number


def substitute(
    graph: Graph, start: int, rows: Tensor, through_relu: ThroughRelu | None = None
) -> tuple[dict[int, Tensor], Tensor]:
    """Rewrites linear functions of a node, one for each row, in terms of earlier nodes.

    It goes back to the input or, without `through_relu`, to the nearest ReLUs. Returns the
    coefficients on the nodes where it stops, and each row's constant.
    """
    pending, stopped, constant = {start: rows}, {}, rows.new_zeros(len(rows))
    while pending:
        rows, node = pending.pop(number := max(pending)), graph.nodes[number]
        if node.relu_of is not None and through_relu:
            earlier, offset = through_relu(number, rows)
            moved = [(node.relu_of, earlier)]
        elif node.terms and (through_relu or not node.maximum_of):
            offset = rows.flatten(1) @ (rows.new_zeros(1, *node.shape) + node.bias).flatten()
            moved = [(term.source, graph.transposed(term, rows)) for term in node.terms]
        else:
            stopped[number] = rows
            continue
        constant = constant + offset
        for source, more in moved:
            pending[source] = pending[source] + more if source in pending else more
    return stopped, constant


def least_leads(graph: Graph, x: Tensor, radius: Tensor, norm: Norm, classes: Tensor) -> Tensor:
    """A lower bound on how far each example's class leads every class, within its ball.

    The leads are merged with the last affine layers, which is tighter than subtracting intervals.
    """
    bounds: list[Interval] = []
    last = max(propagate(graph, x, radius, norm, bounds))
    slopes, constant = substitute(graph, last, torch.cat(list(graph.basis(last))))
    least = constant[classes, None] - constant
    for node, rows in slopes.items():
        leads = rows.flatten(1)[classes, None] - rows.flatten(1)
        low, high = (ends.flatten(1)[..., None] for ends in bounds[node])
        fall = (leads.abs() @ (high - low))[..., 0] / 2
        if not node and norm.order == 2:
            fall = radius[:, None] * torch.linalg.vector_norm(leads, dim=2)
        least = least + (leads @ (high + low))[..., 0] / 2 - fall
    return least
