"""Tensors that are too large for memory. They lie in files, and the system pages them in."""

import json
import math
import mmap
import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

import torch
from torch import Tensor

from harness.errors import InputError
from harness.utils.files import cache_dir, writing
from harness.utils.memory import memory_limit

# Values at a time: few enough that the allocator reuses their memory, and the same on any machine.
BLOCK = 2_000_000
SHARE = 16  # a tensor is mapped if it takes more than one part in this many of the memory
DTYPES = {  # by their names in a safetensors file
    **{"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16},
    **{"I64": torch.int64, "I32": torch.int32, "I16": torch.int16, "I8": torch.int8},
    **{"U64": torch.uint64, "U32": torch.uint32, "U16": torch.uint16, "U8": torch.uint8},
    **{"BOOL": torch.bool, "C64": torch.complex64},
}

_descriptors: dict[int, int] = {}  # of the mapped files, by the address of their first byte


def is_large(size: int) -> bool:
    return size > memory_limit() // SHARE


def allocate(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An empty tensor on the CPU. A large one lies in a temporary file in the cache."""
    if not is_large(size := math.prod(shape) * dtype.itemsize):
        return torch.empty(*shape, dtype=dtype, device="cpu")
    folder = cache_dir()
    with writing(folder / "a temporary file"), tempfile.TemporaryFile(dir=folder) as file:
        if size > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"an array would take {size / 2**30:,.1f} GiB. That is too much for memory, "
                f"and the disk of {folder} has {free / 2**30:,.1f} GiB free. Keep "
                "fewer or smaller examples, or set HARNESS_CACHE_DIR to a larger disk."
            )
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # or a disk that fills up would kill the process
            os.posix_fallocate(file.fileno(), 0, size)
        return map_file(file, mmap.ACCESS_WRITE).view(dtype).view(*shape)


def map_file(file: IO[bytes], access: int = mmap.ACCESS_READ) -> Tensor:
    """The file's bytes. Unlike copy-on-write ones, these pages count against no memory limit."""
    buffer = mmap.mmap(file.fileno(), 0, access=access)
    with warnings.catch_warnings(action="ignore"):  # that torch has no read-only tensors
        whole = torch.frombuffer(buffer, dtype=torch.uint8)
    _descriptors[whole.data_ptr()] = descriptor = os.dup(file.fileno())
    weakref.finalize(buffer, _forget, whole.data_ptr(), descriptor)
    return whole


def _forget(address: int, descriptor: int) -> None:
    del _descriptors[address]
    os.close(descriptor)


def descriptor_of(tensor: Tensor) -> int | None:
    """The open file that holds the tensor, if it is mapped."""
    return _descriptors.get(tensor.untyped_storage().data_ptr())


def row_blocks(x: Tensor) -> Sequence[Tensor]:
    """Splits x into blocks of rows that are small enough to copy, whatever the size of x."""
    return torch.split(x, _rows_per_block(x))


def map_rows(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Applies a function that treats each row alone, a block at a time.

    A result that is too large for memory lies in a file.
    """
    return _joined(function, row_blocks(x), len(x))


def take_rows(x: Tensor, rows: Tensor) -> Tensor:
    """`x[rows]`, for a mask or a list of indices."""
    if not is_large(x.nbytes):
        return x[rows]
    index = torch.arange(len(x), device=x.device)[rows]
    return _joined(x.__getitem__, index.split(_rows_per_block(x)), len(index))


def join_rows(parts: Sequence[Tensor]) -> Tensor:
    """`torch.cat` of tensors on the CPU."""
    shape = sum(map(len, parts)), *parts[0].shape[1:]
    large = is_large(sum(part.nbytes for part in parts))
    return torch.cat(list(parts), out=allocate(shape, parts[0].dtype) if large else None)


def _rows_per_block(x: Tensor) -> int:
    return max(BLOCK // max(math.prod(x.shape[1:]), 1), 1)


def _joined(function: Callable[[Tensor], Tensor], blocks: Sequence[Tensor], rows: int) -> Tensor:
    first = function(blocks[0])
    if len(blocks) == 1:
        return first
    shape = rows, *first.shape[1:]
    whole = allocate(shape, first.dtype) if first.is_cpu else first.new_empty(shape)
    for place, block in zip(whole.split(len(first)), blocks, strict=True):
        place.copy_(first if block is blocks[0] else function(block))
    return whole


def save_streaming(tensors: Mapping[str, Tensor], file: IO[bytes]) -> None:
    """Writes a safetensors file. The library would first copy it all into memory."""
    names = {dtype: name for name, dtype in DTYPES.items()}
    ordered = sorted(tensors.items(), key=lambda item: -item[1].itemsize)  # so that each is aligned
    header, end = {}, 0
    for name, tensor in ordered:
        offsets = [end, end := end + tensor.nbytes]
        header[name] = {
            "dtype": names[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for _, tensor in ordered:
        for block in row_blocks(torch.atleast_1d(tensor.detach())):
            packed = torch.empty(block.numel(), dtype=block.dtype, device="cpu")
            packed.view(block.shape).copy_(block)
            file.write(packed.view(torch.uint8).numpy().data)


def load_mapped(path: Path) -> dict[str, Tensor]:
    """Maps a safetensors file, to be read only. The library's mapping counts as memory in use."""
    with path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        whole = map_file(file)
    return {
        name: whole[start:][slice(*at["data_offsets"])].view(DTYPES[at["dtype"]]).view(at["shape"])
        for name, at in json.loads(whole[8:start].numpy().tobytes()).items()
    }
