"""Two simulated GPUs. They compute on the CPU, refuse what CUDA refuses, and count waits.

A tensor's device is a mark on its storage, so views and autograd keep it. Tensors report that
device, and the code's own branches for CUDA run.
"""

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU, HostGenerator = torch.device("cpu"), torch.Generator


def names(text):
    return frozenset(text.split())


UNCHECKED = names("device _parse_to untyped_storage __len__ dim size numel")
MOVES, CONSTRUCTORS = names("to cpu cuda type_as"), names("tensor as_tensor asarray")
INDEXING = names("__getitem__ __setitem__ index_put index_put_")
ACROSS_DEVICES = names(
    "copy_ view_as expand_as reshape_as tensor_split data backward grad is_same_size "
    "_has_compatible_shallow_copy_type"
)
NOT_EVEN_SCALARS = names("cat stack equal isin searchsorted gather index_select")
PRODUCTS = names("matmul __matmul__ __rmatmul__ mm bmm mv dot addmm linear tensordot conv2d")
# The host needs a value: the result itself, its size, or whether it failed.
WAITING = names(
    "item tolist numpy __bool__ __int__ __float__ __index__ __format__ __contains__ is_nonzero "
    "equal allclose nonzero unique unique_consecutive masked_select bincount linalg_cholesky "
    "linalg_eigh linalg_eigvalsh linalg_svd linalg_solve linalg_inv"
)
SAMPLING = names("rand randn randint randperm normal_ uniform_ multinomial bernoulli")
ATOMIC = names("index_add index_add_ scatter_add scatter_add_")
DIVIDING = names("div true_divide __truediv__")


def tensors_in(*values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(*value)
    return found


def holder(tensor):
    try:
        return tensor.untyped_storage()
    except (NotImplementedError, RuntimeError):  # it is sparse, or inside torch.func
        return tensor


def device_of(tensor):
    return getattr(holder(tensor), "simulated", CPU)


def placed(result, device):
    for tensor in tensors_in(result) if device != CPU else ():
        holder(tensor).simulated = device
    return result


class Generator(HostGenerator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.kind = torch.device(device).type
        return generator

    def __init__(self, device="cpu"):
        pass


class SimulatedCuda(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = Counter()  # by the line that waited
        self.current, self.deterministic = torch.device("cuda:0"), False
        self.stream, self.races = HostGenerator(), HostGenerator()

    def wait(self):
        frame = sys._getframe(1)
        while frame.f_back and not frame.f_globals.get("__name__", "").startswith("harness."):
            frame = frame.f_back
        self.waits[f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"] += 1

    def resolved(self, name):
        device = torch.device(name)
        if device.type != "cuda":
            return device if device.type == "meta" else CPU
        return self.current if device.index is None else device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name in ("__get__", "__set__"):
            return self.attribute(function, args)
        if name in UNCHECKED:
            return function(*args, **kwargs)
        if name in MOVES:
            return self.move(name, args[0], args[1:], kwargs)
        given = tensors_in(*args, *kwargs.values())
        gpus = [device for device in map(device_of, given) if device != CPU]
        device = gpus[0] if gpus else CPU
        if name.endswith("_like") or name.startswith("new_") or name in ACROSS_DEVICES | INDEXING:
            device = device_of(given[0])
        if name in CONSTRUCTORS and not isinstance(args[0], Tensor):
            device = CPU
        if kwargs.get("device") is not None:
            device = self.resolved(kwargs["device"])
            kwargs["device"] = CPU if device.type == "cuda" else device
        if name in CONSTRUCTORS:
            return self.construct(function(*args, **kwargs), gpus, device)
        if gpus and not (name.endswith("_like") or name.startswith("new_")):
            self.check_devices(name, args, given, gpus[0])
        if (generator := kwargs.get("generator")) and device.type != "meta":
            if getattr(generator, "kind", "cpu") != device.type:
                raise RuntimeError(f"{name}: the generator is not on {device}")
        elif name in SAMPLING and device.type == "cuda":
            kwargs["generator"] = self.stream
        if device.type != "cuda":
            return function(*args, **kwargs)
        self.check_call(name, args, kwargs, given)
        result = self.compute(name, function, args, kwargs)
        if name == "grad":
            pairs = zip(result, tensors_in(args[1]), strict=True)
            return tuple(placed(gradient, device_of(x)) for gradient, x in pairs)
        return placed(result, device)

    def attribute(self, access, args):
        name, device = getattr(access.__self__, "__name__", ""), device_of(args[0])
        reported = {"device": device, "is_cuda": True, "is_cpu": False}
        if device != CPU and name in reported:
            return reported[name]
        return placed(access(*args), device if name == "grad" else CPU)

    def move(self, name, x, args, kwargs):
        copy, dtype, layout = kwargs.pop("copy", False), None, None
        if name in ("cpu", "cuda"):
            device = self.resolved(name)
        elif args and isinstance(args[0], Tensor):
            device, dtype = device_of(args[0]), args[0].dtype
        else:
            named, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
            device = device_of(x) if named is None else self.resolved(named)
        if device.type == "meta" or x.is_meta:
            return x.to(*args, **kwargs)
        if device == CPU != device_of(x):
            self.wait()
        copy |= device != device_of(x)
        return placed(x.to(CPU, dtype, copy=copy, memory_format=layout), device)

    def construct(self, result, gpus, device):
        if gpus and device == CPU:
            self.wait()
        moves = device.type == "cuda" or gpus
        return placed(result.clone(), device) if moves and device_of(result) != device else result

    def check_devices(self, name, args, given, gpu):
        strays = [tensor for tensor in given if device_of(tensor) != gpu]
        if not strays or name in ACROSS_DEVICES:
            return
        if name in INDEXING:  # the host's indices may index a GPU, but not the other way round
            own, indices = device_of(args[0]), tensors_in(args[1])
            wrong = any(index.ndim and device_of(index) not in (CPU, own) for index in indices)
            if any(index.ndim for index in indices):
                wrong |= any(v.ndim and device_of(v) != own for v in tensors_in(args[2:3]))
            if own == CPU:
                self.wait()
        else:
            in_place = name.startswith("__i") or (name.endswith("_") and "__" not in name)
            wrong = any(tensor.ndim or device_of(tensor) != CPU for tensor in strays)
            wrong |= name in NOT_EVEN_SCALARS or (in_place and strays[0] is given[0])
        if wrong:
            raise RuntimeError(f"{name}: found two devices, {gpu} and {device_of(strays[0])}")

    def check_call(self, name, args, kwargs, given):
        if name == "__array__" or (name == "numpy" and not kwargs.get("force")):
            raise TypeError("a CUDA tensor cannot be converted to NumPy")
        if name in PRODUCTS and not given[0].is_floating_point():
            raise RuntimeError(f"{name} is not implemented on CUDA for {given[0].dtype}")
        if name == "linalg_lstsq" and kwargs.get("driver") not in (None, "gels"):
            raise RuntimeError("lstsq has only the driver gels on CUDA")
        indices = tensors_in(args[1]) if name in INDEXING else []
        if name in WAITING or any(index.dtype == torch.bool for index in indices):
            self.wait()

    def compute(self, name, function, args, kwargs):
        """Rounds as CUDA does: x / number is x * (1 / number), and atomic sums have no order."""
        if name in DIVIDING and not kwargs and type(args[1]) in (int, float) and args[1]:
            return args[0] * (1 / args[1])
        if name in ATOMIC and len(args) == 4 and not self.deterministic:
            into, dim, index, source = args
            along = 0 if name.startswith("index") else dim
            order = torch.randperm(index.shape[along], generator=self.races)
            args = into, dim, index.index_select(along, order), source.index_select(dim, order)
        return function(*args, **kwargs)


@contextmanager
def simulated_cuda():
    gpu = SimulatedCuda()
    stand_ins = {
        "torch.cuda.device_count": lambda: 2,
        "torch.cuda.get_device_name": lambda device=None: "a simulated GPU",
        "torch.cuda.is_bf16_supported": lambda **_: True,
        "torch.cuda.manual_seed_all": lambda seed: gpu.stream.manual_seed(seed + 1),
        "torch.cuda.set_device": lambda device: setattr(gpu, "current", device),
        "torch.use_deterministic_algorithms": lambda on, **_: setattr(gpu, "deterministic", on),
        "torch.Generator": Generator,
        "torch.Tensor.pin_memory": lambda tensor: tensor,
    }
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in))
        yield stack.enter_context(gpu)
