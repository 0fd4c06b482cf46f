"""Turns an ordinary nn.Module into a Graph, with torch.fx."""

import operator
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.grad import conv2d_input

from harness.methods.propagation.graph import Function, Graph, Node, Term

SUPPORTED = (
    "linear and convolutional layers, BatchNorm, ReLU, max and average pooling, sums, "
    "concatenation, scaling by constants, and reshaping"
)
# Linear, and with no negative coefficient: they only move values, or average them.
MOVES = {
    *("AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AvgPool1d", "AvgPool2d", "Upsample", "ZeroPad2d"),
    *("adaptive_avg_pool2d", "avg_pool2d", "getitem", "interpolate", "mean", "pad", "sum"),
    *("ReflectionPad2d", "ReplicationPad2d", "permute", "transpose"),
    *("GlobalAveragePool", "Pad", "ReduceMean", "Slice", "Transpose"),
}
AVERAGING = {"area", "bilinear", "linear", "nearest", "nearest-exact", "trilinear"}  # when resizing
MOST_RESIZED = 4096  # values, in any other way
RESHAPES = {
    *("Dropout", "Dropout2d", "Flatten", "Identity", "Unflatten", "clone", "contiguous", "dropout"),
    *("flatten", "reshape", "squeeze", "unsqueeze", "view"),
    *("Reshape", "Squeeze", "Unsqueeze"),
}
ABOUT_SHAPE = {"dim", "getattr", "size"}
FROM_ONNX = {"Add": "add", "Div": "div", "MatMul": "matmul"}


class Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        if obstacle := getattr(m, "obstacle", ""):
            raise NotImplementedError(obstacle)
        converted = type(m).__module__.startswith("onnx2pytorch.operations")
        return converted or super().is_leaf_module(m, module_qualified_name)


def trace(network: nn.Module, x: Tensor) -> tuple[Graph, Tensor]:
    """Returns the graph, which shares the network's weights, and the network's scores on x.

    A BatchNorm layer in training mode takes its statistics from x.
    """
    root = nn.Sequential(network)  # so that a bare layer, and the network's own hooks, are seen
    try:
        calls = Tracer().trace(root)
    except NotImplementedError as error:
        raise ValueError(f"network cannot be bounded, as {error}.") from error
    except Exception as error:  # the network's own code
        raise ValueError(
            f"network cannot be bounded, as torch.fx cannot follow its forward(): {error}. It "
            "must not branch on its input."
        ) from error
    recorder = Recorder(root, calls, x)
    scores = recorder.run(x.clone())
    return Graph(recorder.nodes, x[:0]), scores


@dataclass(frozen=True)
class Traced:
    """An argument that depends on the input."""

    node: int


class Recorder(fx.Interpreter):
    """Runs the traced calls on a batch, and adds nodes for those that depend on its values."""

    def __init__(self, root: nn.Module, calls: fx.Graph, x: Tensor) -> None:
        super().__init__(root, garbage_collect_values=False, graph=calls)
        self.extra_traceback = False
        self.nodes, self.like = [Node(tuple(x.shape[1:]))], x
        self.traced: dict[fx.Node, Traced] = {}

    def run_node(self, n: fx.Node) -> Any:
        layer = self.fetch_attr(str(n.target)) if n.op == "call_module" else None
        name = getattr(n.target, "__name__", str(n.target)) if layer is None else layer._get_name()
        name = FROM_ONNX.get(name, name)
        values: Any = ChainMap[fx.Node, Any](self.traced, self.env)
        args, options = fx.map_arg((n.args, n.kwargs), values.get)
        name = name.removeprefix("Parametrized")  # as by spectral_norm
        read = [each for each in n.all_input_nodes if each in self.traced]
        result = super().run_node(n)
        if n.op == "placeholder":
            self.traced[n] = Traced(0)
        elif n.op == "output":
            if not isinstance(args[0], Traced):
                raise ValueError("network must give one tensor of scores that depend on its input.")
            self._affine(result, Term(args[0].node, _same))
        elif read and (name not in ABOUT_SHAPE or isinstance(result, Tensor)):
            hooked = layer is not None and (layer._forward_hooks or layer._forward_pre_hooks)
            node = None
            if (
                not hooked
                and isinstance(result, Tensor)
                and result.shape[:1] == self.like.shape[:1]
            ):
                node = self._layer(n, layer, name.rstrip("_"), list(args), dict(options), result)
            if node is None:
                what = f"{name} with hooks" if hooked else name
                where = f" ({n.target})".replace("(0.", "(", 1) if layer else ""
                raise ValueError(
                    f"network has a {what}{where}, which cannot be bounded. It may have "
                    f"{SUPPORTED}."
                )
            self.traced[n] = Traced(node)
            if result is self.env[read[0]]:  # changed in place, so later calls read the new value
                self.traced |= {k: Traced(node) for k in self.traced if self.env.get(k) is result}
        return result

    def _layer(
        self,
        call: fx.Node,
        layer: Any,
        name: str,
        args: list[Any],
        options: dict[str, Any],
        y: Tensor,
    ) -> int | None:
        """Adds the nodes of one call, and returns the last. None if it is not supported."""
        if name in ("add", "sub", "mul", "truediv", "div") and len(args) == 2 and not options:
            return self._arithmetic(name, args, y)
        if name in ("cat", "concat"):
            given = dict(zip(("tensors", "dim"), args, strict=False)) | options
            return self._joined(given["tensors"], given.get("dim", given.get("axis", 0)), y)
        if (
            not args
            or not isinstance(args[0], Traced)
            or sum(map(self.traced.__contains__, call.all_input_nodes)) > 1
        ):
            return None
        source, shape = args[0].node, tuple(y.shape[1:])
        if name in ("ReLU", "relu"):
            return self._add(Node(shape, relu_of=source))
        if name == "neg":
            return self._arithmetic("mul", [args[0], -1], y)
        # At the end, a log-softmax adds the same to every score, and so changes no lead.
        last = all(user.op == "output" for user in call.users)
        if name in RESHAPES or (last and name in ("LogSoftmax", "log_softmax")):
            return self._affine(y, Term(source, lambda x: x.reshape(len(x), *shape)))
        if name in ("Linear", "Conv1d", "Conv2d"):
            return self._weighted(layer, source, y)
        if name in ("linear", "conv1d", "conv2d", "matmul"):
            return self._functional(name, args, options, y)
        if name in ("BatchNorm1d", "BatchNorm2d"):
            return self._normalised(layer, source, self.env[call.all_input_nodes[0]], y)

        def again(x: Tensor) -> Tensor:
            own = layer or (getattr(Tensor, name) if call.op == "call_method" else call.target)
            given: Tensor = own(x, *args[1:], **options)  # type: ignore[operator]
            return given

        if name in ("MaxPool2d", "max_pool2d"):
            keys = "kernel_size", "stride", "padding", "dilation"
            settings = vars(layer) if layer else dict(zip(keys, args[1:], strict=False)) | options
            return self._max_pool(source, y, *(settings.get(key) for key in keys))
        # Padding with ones is not linear, and an average may have a negative divisor.
        zeros = self._zeros(source)
        if name not in MOVES or again(zeros).any() or (again(zeros + 1) < 0).any():
            return None
        mode = getattr(layer, "mode", options.get("mode", "nearest"))
        if name in ("Upsample", "interpolate") and mode not in AVERAGING:  # some weights are < 0
            if self.nodes[source].size > MOST_RESIZED:
                return None
            basis = torch.eye(self.nodes[source].size).to(y).view(-1, *self.nodes[source].shape)
            sizes = again(basis).flatten(1).abs()
            return self._affine(
                y, Term(source, again, lambda x: (x.flatten(1) @ sizes).view(-1, *shape))
            )
        return self._affine(y, Term(source, again))

    def _arithmetic(self, name: str, args: list[Any], y: Tensor) -> int | None:
        # A constant that was repeated for the batch is the same in every row.
        args = [
            (arg[:1] if arg.ndim == y.ndim else arg).to(y) if isinstance(arg, Tensor) else arg
            for arg in args
        ]
        traced = [arg for arg in args if isinstance(arg, Traced)]
        if any(len(self.nodes[arg.node].shape) != y.ndim - 1 for arg in traced):
            return None
        if name in ("add", "sub"):
            signed = list(zip(args, (1, 1 if name == "add" else -1), strict=True))
            terms = [_scaled(a.node, sign, y) for a, sign in signed if isinstance(a, Traced)]
            bias = sum(sign * a for a, sign in signed if not isinstance(a, Traced))
            return self._affine(y, *terms, bias=bias)
        if len(traced) > 1 or (name != "mul" and traced[0] is args[1]):
            return None
        constant = args[traced[0] is args[0]]
        return self._affine(
            y, _scaled(traced[0].node, constant if name == "mul" else 1 / constant, y)
        )

    def _joined(self, parts: list[Any], axis: int, y: Tensor) -> int | None:
        if not (all(isinstance(part, Traced) for part in parts) and axis % y.ndim):
            return None

        def placed(slot: int) -> Function:
            blanks = [self._zeros(part.node) for part in parts]
            return lambda x: torch.cat(
                [x if n == slot else b.expand(len(x), *b.shape[1:]) for n, b in enumerate(blanks)],
                axis,
            )

        return self._affine(y, *(Term(part.node, placed(n)) for n, part in enumerate(parts)))

    def _weighted(self, layer: Any, source: int, y: Tensor) -> int:
        weight, shape = layer.weight, self.nodes[source].shape
        apply: Callable[..., Tensor] = functional.linear
        transposed: Function | None = lambda rows: rows @ weight  # noqa: E731
        bias: Any = 0 if layer.bias is None else layer.bias
        if not isinstance(layer, nn.Linear):
            apply, transposed = layer._conv_forward, None
            bias = bias if layer.bias is None else bias.view(-1, *[1] * (len(shape) - 1))
        if (
            isinstance(layer, nn.Conv2d)
            and layer.padding_mode == "zeros"
            and layer.padding not in ("same", "valid")
        ):
            settings = layer.stride, layer.padding, layer.dilation, layer.groups

            def transposed(rows: Tensor) -> Tensor:
                pulled: Tensor = conv2d_input((len(rows), *shape), weight, rows, *settings)
                return pulled

        sizes = weight.abs()
        term = Term(
            source, lambda x: apply(x, weight, None), lambda x: apply(x, sizes, None), transposed
        )
        return self._affine(y, term, bias=bias)

    def _functional(self, name: str, args: list[Any], options: dict[str, Any], y: Tensor) -> int:
        """A layer that is written as a function of constant weights."""
        keys = "input", "weight", "bias", "stride", "padding", "dilation", "groups"
        settings = dict(zip(keys, args, strict=False)) | options
        source, weight = settings.pop("input").node, settings.pop("weight")
        apply = torch.matmul if name == "matmul" else getattr(functional, name)
        bias = apply(self._zeros(source), weight, **settings)
        settings.pop("bias", None)
        term = Term(
            source,
            lambda x: apply(x, weight, **settings),
            lambda x: apply(x, weight.abs(), **settings),
        )
        return self._affine(y, term, bias=bias)

    def _normalised(self, layer: Any, source: int, x: Tensor, y: Tensor) -> int | None:
        variance, mean = layer.running_var, layer.running_mean
        if layer.training:
            variance, mean = torch.var_mean(x, [0, *range(2, x.ndim)], correction=0)
        elif mean is None:
            return None
        scale = (variance + layer.eps).rsqrt() * (1 if layer.weight is None else layer.weight)
        bias = (0 if layer.bias is None else layer.bias) - scale * mean
        channels = (-1, *[1] * (y.ndim - 2))
        return self._affine(y, _scaled(source, scale.view(channels), y), bias=bias.view(channels))

    def _max_pool(self, source: int, y: Tensor, *settings: Any) -> int | None:
        """One value of the window after another, as max(a, b) = a + relu(b - a)."""
        if y.ndim != 4:
            return None
        size, stride, padding, dilation = settings
        given = size, stride or size, padding or 0, dilation or 1
        pairs = (torch.tensor(each).flatten().expand(2).tolist() for each in given)
        lines = []  # for each axis, the place of each window's first value, its second, and so on
        for length, outputs, count, step, padded, gap in zip(
            self.nodes[source].shape[1:], y.shape[2:], *pairs, strict=True
        ):
            places = step * torch.arange(outputs) - padded + gap * torch.arange(count)[:, None]
            inside = (places >= 0) & (places < length)
            # Padding never wins, so another value of the same window can stand in for it.
            lines.append(places.where(inside, places.where(inside, 0).amax(0)).to(y.device))
        best, *others = (
            self._affine(y, Term(source, operator.itemgetter((..., rows[:, None], columns))))
            for rows in lines[0]
            for columns in lines[1]
        )
        shape = tuple(y.shape[1:])
        for other in others:
            lead = self._affine(y, Term(other, _same), _scaled(best, -1, y))
            terms = Term(best, _same), Term(self._add(Node(shape, relu_of=lead)), _same)
            best = self._add(Node(shape, terms, maximum_of=(best, other)))
        return best

    def _zeros(self, node: int) -> Tensor:
        return self.like.new_zeros(1, *self.nodes[node].shape)

    def _affine(self, y: Tensor, *terms: Term, bias: Tensor | float = 0) -> int:
        return self._add(Node(tuple(y.shape[1:]), terms, bias))

    def _add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1


def _same(x: Tensor) -> Tensor:
    return x


def _scaled(source: int, factor: Tensor | float, y: Tensor) -> Term:
    shape, size = y.shape[1:], factor.abs() if isinstance(factor, Tensor) else abs(factor)
    return Term(
        source,
        lambda x: (x * factor).expand(len(x), *shape),
        lambda x: (x * size).expand(len(x), *shape),
    )
