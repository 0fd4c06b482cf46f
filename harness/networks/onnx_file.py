"""A network in an ONNX file. ONNX Runtime says what it computes, and a conversion must agree."""

import math
import tempfile
import warnings
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from harness.errors import InputError, first_line

ORDER_KEEPING = ("Softmax", "LogSoftmax")
SCALES = (0.01, 1, 100, 10_000)  # of the inputs that test a conversion, so that few ReLUs stay off
TOLERANCE = 1e-4  # of an input's largest score


class Runtime(nn.Module):
    """The file, run by ONNX Runtime. It has no gradient, and cannot be bounded."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.session, self.classes, self.obstacle = _session(path), _classes_of(path), ""
        inputs = self.session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in ("tensor(float)", "tensor(double)"):
            found = ", ".join(f"{each.name} of {each.type}" for each in inputs)
            raise InputError(f"{path.name} must take one tensor of floats, and takes: {found}.")
        self.input = inputs[0]
        scores = [each.name for each in self.session.get_outputs() if "float" in each.type]
        scores += [each.name for each in self.session.get_outputs() if "double" in each.type]
        if len(scores) != 1:
            raise InputError(
                f"{path.name} must give one output of scores, and gives {len(scores)}."
            )
        self.output = scores[0]

    def forward(self, x: Tensor) -> Tensor:
        values = x.numpy(force=True).astype("f4" if "float" in self.input.type else "f8")
        fixed = self.input.shape[0] if isinstance(self.input.shape[0], int) else 0
        size, parts = fixed or len(values), []
        for start in range(0, len(values), size):
            batch = np.resize(values[start : start + size], (size, *values.shape[1:]))
            [scores] = self.session.run([self.output], {self.input.name: batch})
            if isinstance(scores, list):  # scikit-learn's classifiers give a mapping for each row
                scores = pd.DataFrame(scores)[self.classes].to_numpy()
            parts.append(torch.tensor(scores).reshape(size, -1))
        return torch.cat(parts)[: len(x)].to(x)

    def __deepcopy__(self, memo: object) -> "Runtime":  # a session cannot be copied, or changed
        return self


class Arranged(nn.Module):
    """Gives a model its inputs in its own layout."""

    def __init__(self, model: nn.Module, shape: tuple[int, ...], channels_last: bool) -> None:
        super().__init__()
        self.model, self.shape, self.channels_last = model, shape, channels_last

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1) if self.channels_last else x
        scores: Tensor = self.model(x.reshape(-1, *self.shape))
        return scores.flatten(1)


class Pooled(nn.Module):
    """The converter's max pooling, without the indices that it also computes."""

    def __init__(self, layers: nn.Module, pool: Any) -> None:
        super().__init__()
        self.layers, pool.return_indices = layers, False

    def forward(self, x: Tensor) -> Any:
        return self.layers(x)


def load_onnx(path: Path, content: str, shape: tuple[int, ...]) -> tuple[Arranged, list[str]]:
    """The network for inputs of this shape, and its names for the classes if it has any."""
    network, classes = _loaded(path, content, tuple(shape))
    return deepcopy(network), classes


@lru_cache(maxsize=2)
def _loaded(path: Path, content: str, shape: tuple[int, ...]) -> tuple[Arranged, list[str]]:
    runtime = Runtime(path)
    own, channels_last = _layout(path, runtime.input.shape[1:], shape)
    generator = torch.Generator().manual_seed(0)
    draws = (torch.rand, torch.randn, torch.randn)
    x = torch.cat(
        [scale * draw(1, *own, generator=generator) for scale in SCALES for draw in draws]
    )
    try:
        runtime(x)
    except Exception as error:  # ONNX Runtime's own types
        raise InputError(f"{path.name} fails on inputs of {own} ({first_line(error)}).") from error
    try:
        model, reference = _converted(path, runtime, own)
        with torch.no_grad():
            scores = model(x.clone()).flatten(1)
        given = ({runtime.input.name: row[None].numpy()} for row in x)
        expected = torch.cat(
            [torch.tensor(reference.run(None, row)[0]).flatten(1) for row in given]
        )
        room = TOLERANCE * expected.abs().amax(1, keepdim=True)
        if scores.shape == expected.shape and ((scores - expected).abs() <= room).all():
            return Arranged(model, own, channels_last), []
        runtime.obstacle = "its conversion to torch gives other scores than ONNX Runtime"
    except Exception as error:  # the converter raises what it meets
        runtime.obstacle = f"it cannot be converted to torch ({first_line(error).rstrip('.')})"
    return Arranged(runtime, own, channels_last), list(map(str, runtime.classes))


def _classes_of(path: Path) -> list[Any]:
    """Those that scikit-learn's and the boosters' exporters list, in the order of the scores."""
    import onnx

    for node in onnx.load(path, load_external_data=False).graph.node:
        for own in (own for own in node.attribute if own.name.startswith("classlabels_")):
            return [name.decode() for name in own.strings] or list(own.ints)
    return []


def _layout(path: Path, wanted: list[Any], shape: tuple[int, ...]) -> tuple[tuple[int, ...], bool]:
    """The shape in which the file takes one example, and whether its channels come last."""
    for own, last in ((shape, False), ((*shape[1:], *shape[:1]), True))[: 1 + (len(shape) == 3)]:
        same = (not isinstance(a, int) or a == b for a, b in zip(wanted, own, strict=False))
        if len(wanted) == len(own) and all(same):
            return own, last
    known = all(isinstance(size, int) for size in wanted)
    # Colours may be laid flat in two orders, which nothing tells apart.
    if known and math.prod(wanted) == math.prod(shape) and (len(shape) != 3 or shape[0] == 1):
        return tuple(wanted), False
    raise InputError(
        f"{path.name} takes examples of shape {tuple(wanted)}, and the data's have {shape}. Set "
        "the network's 'size', or give the data as arrays of that shape."
    )


def _converted(path: Path, runtime: Runtime, shape: tuple[int, ...]) -> tuple[nn.Module, Any]:
    """As a torch module for any batch, and as a session. Neither has a final softmax, which would
    hide a difference between them.
    """
    import onnx
    from onnx2pytorch import ConvertModel

    # For a batch of one, ONNX Runtime folds BatchNorm and all arithmetic on shapes away.
    whole = onnx.load(path)
    [given] = (each for each in whole.graph.input if each.name == runtime.input.name)
    for axis, size in zip(given.type.tensor_type.shape.dim, (1, *shape), strict=True):
        axis.dim_value = size
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "folded.onnx")
        saved.write_bytes(b"")  # so that it is not taken for one of the user's files
        _session(whole.SerializeToString(), saved)
        folded = onnx.shape_inference.infer_shapes(onnx.load(saved))
    graph = folded.graph
    for node in (node for node in graph.node if node.domain not in ("", "ai.onnx")):
        raise NotImplementedError(f"it has the operator {node.op_type}")
    if (
        graph.node[-1].op_type in ORDER_KEEPING
        and len(graph.output[0].type.tensor_type.shape.dim) == 2
    ):
        graph.output[0].name = graph.node.pop().input[0]
    reference = _session(folded.SerializeToString())
    shapes = {e.name: e.type.tensor_type.shape.dim for e in (*graph.value_info, *graph.output)}
    for number, node in enumerate(graph.node):
        if node.op_type == "Reshape":
            sizes = np.array([-1, *(axis.dim_value for axis in shapes[node.output[0]][1:])])
            node.input[1] = f"any_batch_{number}"
            graph.initializer.append(onnx.numpy_helper.from_array(sizes, node.input[1]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about domains that are listed and not used
        model = ConvertModel(folded).eval()
    for name, layer in model.named_children():
        for pool in (part for part in layer.modules() if isinstance(part, nn.MaxPool2d)):
            setattr(model, name, Pooled(layer, pool))
    return model, reference


def _session(model: Path | bytes, save_as: Path | None = None) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise InputError(
            "it needs libraries: pip install onnx onnx2pytorch onnxruntime."
        ) from error

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    if save_as:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(save_as)
    try:
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's own types
        raise InputError(f"ONNX Runtime cannot load it ({first_line(error)}).", "path") from error
