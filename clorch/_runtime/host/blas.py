"""Keeps BLAS to one thread inside kernels, and divides large products among threads that sleep when they wait.

BLAS's own threads spin on each other. Where they must share the cores, a product takes up to twenty times as long.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from clorch._runtime.loops import arrays as looped
from clorch._runtime.system import thread_count

# Multiplications that are worth waking a thread for. Reading an element from memory costs as much as several.
_WORK_OF_A_THREAD, _WORK_OF_A_READ = 1 << 23, 8
# NumPy has finished a smaller product before a compiled loop has planned it.
_FEW_ELEMENTS = 1 << 10
_BLAS_DTYPES = "fdFD"

_lock = threading.RLock()
_limits: dict[object, int] = {}
_users_counts: dict[Any, int] = {}


@contextlib.contextmanager
def limited_to(count: int) -> Iterator[None]:
    """The count is the whole process's, so the user's own comes back when the last limit ends."""
    token = object()
    try:
        with _lock:
            _limits[token] = count
            _apply_limits()
        yield
    finally:
        with _lock:
            _limits.pop(token, None)
            _apply_limits()


def _apply_limits() -> None:
    for library in _libraries("scipy.linalg" in sys.modules):
        if _limits:
            if library not in _users_counts:
                _users_counts[library] = library.get_num_threads()
            library.set_num_threads(next(reversed(_limits.values())))
        elif library in _users_counts:
            library.set_num_threads(_users_counts[library])
            del _users_counts[library]


_found: dict[str, Any] = {}


@functools.cache
def _libraries(with_scipys: bool) -> list[Any]:
    import threadpoolctl

    controllers = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    return [_found.setdefault(library.filepath, library) for library in controllers]


def readable(matrices: Any) -> Any:
    """`matrices`, copied if BLAS cannot read their strides, since NumPy might then fall back on a plain loop."""
    return matrices if min(matrices.strides[-2:]) == matrices.itemsize else np.ascontiguousarray(matrices)


def matmul(left: Any, right: Any, out: Any = None) -> Any:
    """`np.matmul`."""
    if out is None and looped.suits(left) and looped.suits(right) and _are_large_matrices(left, right):
        return looped.product(left, right)
    work = left.size * right.shape[-1] if left.ndim >= right.ndim > 1 else right.size * math.prod(left.shape[-2:-1])
    count = (max(work, left.size) + _WORK_OF_A_READ * (left.size + right.size)) // _WORK_OF_A_THREAD
    if count < 2 or (count := min(count, thread_count.allowed())) < 2 or not _is_divisible(left, right):
        return np.matmul(left, right, out=out)
    if right.ndim == 1:
        return matmul(left, right[:, None])[..., 0]
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = (np.broadcast_to(each, (*batch, *each.shape[-2:])) for each in (left, right))
    out = np.empty((*left.shape[:-1], right.shape[-1]), left.dtype) if out is None else out
    axis = next((axis for axis, size in enumerate(batch) if size >= 2 * count), None)
    axis = int(np.argmax(out.shape)) if axis is None else axis
    edges = sorted({out.shape[axis] * part // count for part in range(count + 1)})
    parts = [(*[slice(None)] * axis, slice(*span)) for span in itertools.pairwise(edges)]
    rows, columns = out.ndim - 2, out.ndim - 1
    _run_all([(left if axis == columns else left[at], right if axis == rows else right[at], out[at]) for at in parts])
    return out


def _are_large_matrices(left: Any, right: Any) -> bool:
    are_matrices = left.ndim > 1 and right.ndim > 1 and left.shape[-1] == right.shape[-2]
    return bool(are_matrices and left.size + right.size > _FEW_ELEMENTS)


def _is_divisible(left: Any, right: Any) -> bool:
    summed = right.shape[max(right.ndim - 2, 0)]
    return bool(left.ndim > 1 and left.shape[-1] == summed and left.dtype == right.dtype) and (
        left.dtype.char in _BLAS_DTYPES
    )


def _run_all(parts: list[tuple[Any, Any, Any]]) -> None:
    futures = {}
    with contextlib.suppress(RuntimeError):  # No thread can start, as when the interpreter is shutting down.
        for index in range(1, len(parts)):
            futures[index] = _pool().submit(_multiply, *parts[index])
    for index, part in enumerate(parts):
        if index not in futures or futures[index].cancel():
            _multiply(*part)
    for future in futures.values():
        if not future.cancelled():
            future.result()


def _multiply(left: Any, right: Any, out: Any) -> None:
    with np.errstate(all="ignore"):
        np.matmul(left, right, out=out)


@functools.cache
def _pool() -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_count.cores(), "clorch-products")


def _forget_threads() -> None:
    global _lock
    _lock = threading.RLock()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
