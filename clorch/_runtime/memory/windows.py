"""Kernels that read and write a strided window of a storage. The offset is a run-time scalar, so it may vary."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._runtime.ir import bounds, dtypes, half_complex
from clorch._runtime.ir.arrays import on_numpy, set_at, xp
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.kernel import Function, Kernel
from clorch._runtime.ir.layout import Layout, Shape, Spec, spec_of
from clorch._runtime.ir.outlines import AnySize
from clorch._runtime.loops.arrays import contiguous
from clorch._runtime.memory.window_axes import Run, WindowFunction, one_run, shortest_runs, stays_within
from clorch._runtime.system.deferred import jax

_OFFSET = spec_of((), dtypes.int64, CPU)
_CACHED_KERNELS = 1 << 14

Runs = tuple[Run, ...] | None


class _Box:
    """A window as one slice: reshape the storage to `grid`, whose strides are `steps`, and take `sizes`."""

    def __init__(self, grid: Shape, steps: Shape, sizes: Shape) -> None:
        self.grid, self.steps, self.sizes = grid, steps, sizes

    def starts(self, offset: Any) -> list[Any]:
        return [
            np.int64(0) if size == extent else offset // step % extent
            for extent, step, size in zip(self.grid, self.steps, self.sizes, strict=True)
        ]

    def holds(self, offset: int) -> bool:
        for axis in range(len(self.grid)):
            if offset // self.steps[axis] % self.grid[axis] + self.sizes[axis] > self.grid[axis]:
                return self.grid == self.sizes
        return True


class _Access:
    """The kernels for one window of one kind of storage. Each comes in two forms: as a slice, and as a gather."""

    def __init__(self, home: Layout, window: Layout) -> None:
        self.home, self.window, self.box = home, window, _box(home, window)
        # Only an accelerator's kernels are ever padded.
        self.runs = None if home.device is CPU or home.dtype is not window.dtype else shortest_runs(home, window)
        self.last_offset = _last_offset(home.spec.nbytes, window)
        self.slicing: dict[Any, Kernel] = {}
        self.gathering: dict[Any, Kernel] = {}

    def kernel(self, make: Callable[..., Kernel], offset: int) -> Kernel:
        if offset > self.last_offset and self.window.spec.size:
            raise _outside(self.home.spec.nbytes, self.window, offset)
        box = self.box if self.box is not None and self.box.holds(offset) else None
        kernels, key, runs = self.gathering if box is None else self.slicing, make, self.runs
        if runs is not None and offset and not stays_within(runs, self.home, self.window, offset):
            key, runs = (make, None), one_run(self.home, self.window)  # type: ignore[assignment]
        return kernels.get(key) or kernels.setdefault(key, make(self.home, self.window, box, runs))


_cached_access = functools.lru_cache(_CACHED_KERNELS)(_Access)


def _access(home: Layout, window: Layout) -> _Access:
    return _cached_access(home, window)


def _last_offset(nbytes: int, window: Layout) -> int:
    return nbytes // window.dtype.itemsize - window.span


def _outside(nbytes: int, window: Layout, offset: int) -> RuntimeError:
    return RuntimeError(
        f"A tensor of size {list(window.shape)} at offset {offset} lies outside its storage, which was resized to "
        f"{nbytes} bytes. Resize the storage back before using the tensor"
    )


def _box(home: Layout, window: Layout) -> _Box | None:
    runs: list[tuple[int, int]] = []
    for dim in window.order:
        size, step = window.shape[dim], window.strides[dim]
        if size == 1 or step == 0:
            continue
        if runs and runs[-1][1] == size * step:
            size *= runs.pop()[0]
        runs.append((size, step))
    if not runs or runs[-1][1] != 1:
        runs.append((1, 1))
    sizes, steps = zip(*runs, strict=True)
    outer_steps = (home.spec.nbytes // window.dtype.itemsize, *steps[:-1])
    if any(outer % step for outer, step in zip(outer_steps, steps, strict=True)):
        return None
    return _Box(tuple(outer // step for outer, step in zip(outer_steps, steps, strict=True)), steps, sizes)


def reader(home: Layout, window: Layout, offset: int) -> Kernel:
    """A kernel from a storage's value, laid out as `home`, and the offset to the window's value."""
    return _access(home, window).kernel(_reader, offset)


def writer(home: Layout, window: Layout, offset: int) -> Kernel:
    """A kernel from a storage's value, the window's new value and the offset to the storage's new value."""
    return _access(home, window).kernel(_writer, offset)


def placer(home: Layout, window: Layout, offset: int) -> Kernel:
    """A kernel from the window's value and the offset to a storage's value that is zero elsewhere."""
    return _access(home, window).kernel(_placer, offset)


def _kernel(op: str, function: Function, home: Layout, window: Layout, box: _Box | None, runs: Runs) -> Kernel:
    statics = {"home": home.strides, "window": window.strides, "is_slice": box is not None}
    arrays = {"read_window": [home], "write_window": [home, window], "place_window": [window]}[op]
    inputs, output = [*[each.spec for each in arrays], _OFFSET], window.spec if op == "read_window" else home.spec
    function = function if runs is None else WindowFunction(function, op, home, window, runs)
    return Kernel(op, statics, function, inputs, [output], home.device, portable=True)


def _reader(home: Layout, window: Layout, box: _Box | None, runs: Runs) -> Kernel:
    # A view of a small part would keep the next write from reusing the memory.
    is_small_part = 8 * window.spec.nbytes < home.spec.nbytes

    def read(array: Any, offset: Any) -> list[Any]:
        if on_numpy():
            viewed = host_window(
                contiguous(array if home.contiguous else array.transpose(home.order)), window, int(offset)
            )
            return [viewed.copy() if is_small_part else viewed]
        flat = reinterpret(flatten(array, home), window.dtype)
        if box is None:
            return [flat[offset + _positions(window)]]
        taken = jax.lax.dynamic_slice(flat.reshape(box.grid), box.starts(offset), box.sizes)
        distinct = tuple(size if step else 1 for size, step in zip(window.shape, window.strides, strict=True))
        return [xp.broadcast_to(_unflatten(taken, distinct, window.order), window.shape)]

    kernel = _kernel("read_window", read, home, window, box, runs)
    kernel.bounds = bounds.OF_FIRST if window.dtype is home.dtype else None
    kernel.fusible_elements = 0  # NumPy takes a view.
    return kernel


def _writer(home: Layout, window: Layout, box: _Box | None, runs: Runs) -> Kernel:
    def write(array: Any, update: Any, offset: Any, in_place: bool = False) -> list[Any]:
        flat = reinterpret(flatten(array, home), window.dtype)
        if on_numpy():
            flat = flat if in_place and flat.flags.writeable else flat.copy()
            host_window(flat, window, int(offset))[...] = update
        elif box is None or math.prod(box.sizes) != update.size:
            flat = set_at(flat, offset + _positions(window), update)
        else:
            block = flatten(update, window).reshape(box.sizes)
            flat = jax.lax.dynamic_update_slice(flat.reshape(box.grid), block, box.starts(offset)).reshape(-1)
        return [unflatten(reinterpret(flat, home.dtype), home)]

    kernel = _kernel("write_window", write, home, window, box, runs)
    kernel.bounds = (lambda old, new: [old | new], [0, 1]) if window.dtype is home.dtype else None
    kernel.in_place_form, kernel.fusible_elements = functools.partial(write, in_place=True), 0
    return kernel


def _placer(home: Layout, window: Layout, box: _Box | None, runs: Runs) -> Kernel:
    write = _writer(home, window, box, None).function

    def place(update: Any, offset: Any) -> Sequence[Any]:
        return write(xp.zeros(home.shape, home.dtype._numpy), update, offset, in_place=True)

    return _kernel("place_window", place, home, window, box, runs)


@functools.lru_cache(_CACHED_KERNELS)
def flipper(spec: Spec) -> Kernel:
    return Kernel("flip", {}, AnySize(lambda array: [flipped(array)]), [spec], [spec], spec.device, portable=True)


def flipped(array: Any) -> Any:
    if array.dtype == dtypes.complex32._numpy:  # No integer tensor is flipped.
        return half_complex.conjugated(array)
    return array.conj() if array.dtype.kind == "c" else -array


def flatten(array: Any, layout: Layout) -> Any:
    """The elements in the order they have in memory."""
    ordered = array if layout.contiguous else array.transpose(layout.order)
    return (contiguous(ordered) if type(ordered) is np.ndarray else ordered).reshape(-1)


def unflatten(flat: Any, layout: Layout) -> Any:
    return flat.reshape(layout.shape) if layout.contiguous else _unflatten(flat, layout.shape, layout.order)


def _unflatten(flat: Any, shape: Shape, order: Shape) -> Any:
    return flat.reshape([shape[dim] for dim in order]).transpose(sorted(range(len(order)), key=order.__getitem__))


def reinterpret(flat: Any, dtype: dtypes.dtype) -> Any:
    if flat.dtype == dtype._numpy:
        return flat
    # JAX's own view would spread a NaN to both parts.
    if dtype._numpy.kind == "c" and not isinstance(flat, np.ndarray):
        parts = reinterpret(flat, dtype.to_real())
        return jax.lax.complex(parts[0::2], parts[1::2])
    return (np.ascontiguousarray(flat) if isinstance(flat, np.ndarray) else flat).view(dtype._numpy)


def host_window(flat: np.ndarray[Any, Any], window: Layout, offset: int) -> np.ndarray[Any, Any]:
    """The window as a NumPy view of `flat`."""
    dtype = window.dtype
    if window.spec.size == 0:
        return np.empty(window.shape, dtype._numpy)
    strides = [step * dtype.itemsize for step in window.strides]
    if not flat.size:  # NumPy checks no window of an empty buffer.
        raise _outside(0, window, offset)
    try:
        return np.ndarray(window.shape, dtype._numpy, flat, offset * dtype.itemsize, strides)
    except (TypeError, ValueError):
        if offset > _last_offset(flat.nbytes, window):
            raise _outside(flat.nbytes, window, offset) from None
        raise


def _positions(window: Layout) -> Any:
    positions = xp.zeros(window.shape, np.int64)
    for dim, step in enumerate(window.strides):
        positions += jax.lax.broadcasted_iota(np.int64, window.shape, dim) * step
    return positions
