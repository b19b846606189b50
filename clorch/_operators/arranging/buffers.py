"""Tensors over Python buffers, and Python functions applied to each element."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._core.tensor.making import numbers_of, over
from clorch._operators.construction import tensor
from clorch._operators.factories import empty
from clorch._operators.toolkit import Tensor, checks, dtypes, formats, method
from clorch._runtime.ir import devices
from clorch._runtime.ir.devices import DeviceLike
from clorch._runtime.ir.layout import layout_of, spec_of
from clorch._runtime.memory.storage import Storage
from clorch._runtime.observe import callsite

__all__ = ["from_file", "frombuffer"]


def bytes_of(buffer: Any) -> memoryview | None:
    try:
        return memoryview(buffer)
    except TypeError:
        return None


def frombuffer(
    buffer: Any, *, dtype: dtypes.dtype, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A vector that shares the memory of `buffer`."""
    memory, dtype = bytes_of(buffer), dtypes.resolve(dtype)
    count, offset = checks.integer(count, "count"), checks.integer(offset, "offset")
    if memory is None:
        raise ValueError(f"frombuffer: {type(buffer).__name__} does not implement the Python buffer protocol")
    if count == 0 or not 0 <= offset < memory.nbytes:
        raise ValueError(f"frombuffer: count {count} and offset {offset} select nothing of {memory.nbytes} bytes")
    available, leftover = divmod(memory.nbytes - offset, dtype.itemsize)
    if count > available or (count < 0 and leftover):
        raise ValueError(
            f"frombuffer: the {memory.nbytes - offset} bytes after the offset do not hold "
            f"{'a whole number of' if count < 0 else count} elements of {dtype}"
        )
    if memory.readonly:
        callsite.warn("The given buffer is not writable, yet writes to the tensor will reach it")
    storage = Storage.sharing(np.frombuffer(memory, dtype._numpy, available if count < 0 else count, offset))
    layout = layout_of(spec_of(storage.layout.shape, dtype, devices.CPU))
    result: Tensor = over(storage, layout).requires_grad_(requires_grad)
    return result


def from_file(
    filename: str,
    shared: bool | None = None,
    size: int | None = 0,
    *,
    dtype: dtypes.dtype | None = None,
    layout: formats.layout | None = None,
    device: DeviceLike | None = None,
    pin_memory: bool = False,
) -> Any:
    """A vector over a mapped file. If `shared`, writes reach the file, which is created or extended as needed."""
    blank = empty(0, dtype=dtype, layout=layout, device=device or devices.CPU)
    if not blank.is_cpu or pin_memory:
        raise RuntimeError("from_file: a mapped file is on the CPU, and cannot be pinned")
    count = checks.new_shape((size or 0,))[0]
    if not count:
        return blank
    needed = count * blank.itemsize
    try:
        if shared:
            with open(filename, "ab") as file:
                file.truncate(max(needed, file.tell()))
        if (found := os.path.getsize(filename)) < needed:
            raise RuntimeError(f"The file {filename} holds {found} bytes, but the tensor needs {needed}")
        return frombuffer(np.memmap(filename, np.uint8, "r+" if shared else "c", shape=needed), dtype=blank.dtype)
    except OSError as error:
        raise RuntimeError(f"unable to open file <{filename}>: {error.strerror}") from error


def _map(name: str, target: Tensor, others: list[Tensor], function: Callable[..., Any]) -> Tensor:
    for each in (target, *others):
        if not isinstance(each, Tensor) or each.dtype is not target.dtype or each.device is not devices.CPU:
            raise TypeError(f"{name} takes only CPU tensors of one dtype")
        if each.requires_grad:
            raise RuntimeError(f"Can't call {name}() on a tensor that requires grad. Use detach().{name}() instead.")
    columns = [numbers_of(each.expand(target.shape)).ravel().tolist() for each in (target, *others)]
    results = [function(*elements) for elements in zip(*columns, strict=True)]
    for result in results:
        if not isinstance(result, int | float | complex | np.generic | Tensor):
            raise TypeError(f"{name}: the function must return a number, not {type(result).__name__}")
    written: Tensor = target.copy_(tensor(results, dtype=target.dtype, device=devices.CPU).view(target.shape))
    return written


@method
def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    return _map("apply_", self, [], callable)


@method
def map_(self: Tensor, other: Tensor, callable: Callable[[Any, Any], Any]) -> Tensor:
    return _map("map_", self, [other], callable)


@method
def map2_(self: Tensor, x: Tensor, y: Tensor, callable: Callable[[Any, Any, Any], Any]) -> Tensor:
    return _map("map2_", self, [x, y], callable)
