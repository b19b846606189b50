"""Running out of memory: how it shows, and whether a program is likely to."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.layout import Spec
from clorch._runtime.memory.padded import Padded
from clorch._runtime.system.deferred import is_jax_array, jax

_T = TypeVar("_T")

_HUGE_BYTES = 1 << 30

# JAX reports a failed allocation as a kind of RuntimeError, or as a ValueError when it calls an executable directly.
SUSPECTS = (MemoryError, RuntimeError, ValueError)

# Called with the cause when a run whose results were handed out turns out to have failed.
after_late_shortage: list[Callable[[str], object]] = []
# Called after values were lost, for the layers that hold tensors.
after_loss: list[Callable[[], None]] = []
# For each JAX device, the most memory that a launch is known to have needed since someone last cleared the entry.
peaks: dict[Any, int] = {}
# The share of each GPU's memory that the user has allowed, if not all.
shares: dict[Any, float] = {}


class OutOfMemoryError(RuntimeError, MemoryError):
    """A device, or the host, has too little memory left for the work that was asked of it."""

    __module__ = "clorch"
    _arrived_late = False


def is_shortage(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)


def filled(data: Any) -> Any:
    """`data`, once its run has succeeded. Giving NumPy a buffer that could not be allocated aborts the process."""
    return data.block_until_ready() if hasattr(data, "block_until_ready") else data


def is_unusable(data: Any) -> bool:
    """Whether `data` is a buffer that was consumed, or whose run failed. This waits for the run."""
    if not (is_jax_array(data) or type(data) is Padded):
        return False
    try:
        data.block_until_ready()
    except (RuntimeError, ValueError):
        return True
    return False


def translated(error: Exception) -> Exception:
    """For a failure that changed nothing: `error`, as an `OutOfMemoryError` if that is what it means."""
    if isinstance(error, OutOfMemoryError) or not is_shortage(error):
        return error
    return OutOfMemoryError(f"Ran out of memory: {error}")


def allocating(function: Callable[..., _T], *arguments: Any) -> _T:
    """Call a function that makes a NumPy array."""
    try:
        return function(*arguments)
    except MemoryError as error:
        raise translated(error) from None


def arrived_late(error: Exception) -> Exception:
    """For the failure of a run whose results were already handed out: the error to raise."""
    if not is_shortage(error):
        return error
    for listener in after_late_shortage:
        listener(str(error))
    late = OutOfMemoryError(
        f"A program that was launched earlier ran out of memory: {error}\n"
        "Its results and the tensors that it was updating are lost, and raise an error when they are used"
    )
    late._arrived_late = True
    return late


def after_reading(array: Any, error: Exception) -> Exception:
    """For a failure to copy `array`, which is either the copy's own or that of the run which was to fill it."""
    return arrived_late(error) if is_unusable(array) else translated(error)


def is_huge(spec: Spec) -> bool:
    return spec.nbytes >= _HUGE_BYTES and spec.device is CPU


def require_room(spec: Spec) -> None:
    """A result that cannot fit is refused at the call. Fused or broadcast, it might otherwise take hours to fail."""
    if not host_has_room(spec.nbytes):
        raise OutOfMemoryError(f"CPU out of memory: can't allocate {spec.nbytes:,} bytes for shape {list(spec.shape)}")


def host_has_room(nbytes: int) -> bool:
    allocate, free = _allocator()
    block = allocate(min(nbytes, sys.maxsize))  # Untouched pages cost nothing.
    free(block)
    return block is not None


def has_room(device: Any, nbytes: int) -> bool:
    """Whether a JAX device seems able to provide this much more."""
    if device.platform == "cpu" and not (device in shares or device in peaks):  # Counting its arrays is slow.
        return host_has_room(nbytes)
    figures = statistics(device)
    needed = figures.get("bytes_in_use", 0) + nbytes
    if needed > figures.get("bytes_limit", needed) * shares.get(device, 1):
        return False
    peaks[device] = max(peaks.get(device, 0), needed)
    return True


def statistics(card: Any) -> dict[str, int]:
    """The allocator's figures. A simulated GPU has the host's memory, and knows its peak only from being asked."""
    if card.platform != "cpu":
        return dict(card.memory_stats() or {})
    arrays = [array for array in jax.live_arrays("cpu") if not array.is_deleted() and card in array.devices()]
    used = sum(math.prod(array.sharding.shard_shape(array.shape)) * array.dtype.itemsize for array in arrays)
    peak = peaks[card] = max(peaks.get(card, 0), used)
    return {
        "bytes_in_use": used,
        "peak_bytes_in_use": peak,
        "bytes_limit": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    }


@functools.cache
def _allocator() -> tuple[Any, Any]:
    """C's own, since `tracemalloc` would count what Python's gives."""
    libc = ctypes.PyDLL("ucrtbase" if os.name == "nt" else None)
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", libc))
    return allocate, ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("free", libc))
