"""What JAX's allocator holds on a GPU. Asking launches this thread's pending work, which holds nothing until then."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from clorch._core.support.missing import missing_names
from clorch._runtime.ir.devices import DeviceLike
from clorch._runtime.memory import downloads, exhaustion
from clorch._runtime.observe import callsite
from clorch._runtime.record import segment
from clorch.cuda._devices import gpu, index_of, is_available

__all__ = [
    "MemPool",
    "empty_cache",
    "get_allocator_backend",
    "get_per_process_memory_fraction",
    "ipc_collect",
    "max_memory_allocated",
    "max_memory_cached",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_cached",
    "memory_reserved",
    "memory_stats",
    "memory_stats_as_nested_dict",
    "memory_summary",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_max_memory_cached",
    "reset_peak_memory_stats",
    "set_per_process_memory_fraction",
    "use_mem_pool",
]

# PyTorch's name for each of the allocator's figures.
_FIGURES = {
    "active_bytes.all.current": "bytes_in_use",
    "active_bytes.all.peak": "peak_bytes_in_use",
    "allocated_bytes.all.current": "bytes_in_use",
    "allocated_bytes.all.peak": "peak_bytes_in_use",
    "allocation.all.allocated": "num_allocs",
    "reserved_bytes.all.current": "pool_bytes",
    "reserved_bytes.all.peak": "peak_pool_bytes",
}

# The allocator cannot be reset, so these hold what it reported at a GPU's last reset.
_peaks_at_reset: dict[int, int] = {}
_allocations_at_reset: dict[int, int] = {}
_pool_ids = itertools.count(1)


def _reported(device: DeviceLike | None) -> dict[str, int]:
    card = gpu(device)
    segment.flush()
    figures = exhaustion.statistics(card)
    # CUDA's own allocator does not say what it holds in reserve.
    stand_ins = {"pool_bytes": "bytes_in_use", "peak_pool_bytes": "peak_bytes_in_use"}
    return {name: figures[other] for name, other in stand_ins.items() if other in figures} | figures


def _since_reset(device: DeviceLike | None) -> dict[str, int]:
    figures, index, card = _reported(device), index_of(device), gpu(device)
    if index in _peaks_at_reset and figures["peak_bytes_in_use"] == _peaks_at_reset[index]:
        # The old record stands, so the peak since then is known only from launches and earlier readings.
        exhaustion.peaks[card] = max(exhaustion.peaks.get(card, 0), figures["bytes_in_use"])
        figures["peak_bytes_in_use"] = min(exhaustion.peaks[card], _peaks_at_reset[index])
    if index in _allocations_at_reset:
        figures["num_allocs"] -= _allocations_at_reset[index]
    return figures


def _figure(name: str, figures: dict[str, int]) -> int:
    if name not in figures:
        raise RuntimeError(f"The allocator that JAX is using on this GPU does not report '{name}'")
    return int(figures[name])


def _statistic(name: str, device: DeviceLike | None) -> int:
    return _figure(name, _since_reset(device)) if is_available() else 0


def memory_allocated(device: DeviceLike | None = None) -> int:
    return _statistic("bytes_in_use", device)


def max_memory_allocated(device: DeviceLike | None = None) -> int:
    return _statistic("peak_bytes_in_use", device)


def memory_reserved(device: DeviceLike | None = None) -> int:
    return _statistic("pool_bytes", device)


def max_memory_reserved(device: DeviceLike | None = None) -> int:
    return _statistic("peak_pool_bytes", device)


def memory_stats(device: DeviceLike | None = None) -> dict[str, Any]:
    """Those of PyTorch's figures that the allocator reports."""
    figures = _since_reset(device) if is_available() else {}
    return OrderedDict((name, figures[source]) for name, source in _FIGURES.items() if source in figures)


def memory_stats_as_nested_dict(device: DeviceLike | None = None) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, figure in memory_stats(device).items():
        kind, pool, moment = name.split(".")
        nested.setdefault(kind, {}).setdefault(pool, {})[moment] = figure
    return nested


def _renamed(old: str, function: Callable[[DeviceLike | None], int]) -> Callable[..., int]:
    def deprecated(device: DeviceLike | None = None) -> int:
        callsite.warn(f"torch.cuda.{old} has been renamed to torch.cuda.{function.__name__}", FutureWarning)
        return function(device)

    deprecated.__name__ = deprecated.__qualname__ = old
    return deprecated


memory_cached = _renamed("memory_cached", memory_reserved)
max_memory_cached = _renamed("max_memory_cached", max_memory_reserved)


def set_per_process_memory_fraction(fraction: float, device: DeviceLike | None = None) -> None:
    """A program that would take the GPU beyond this share of its memory raises `OutOfMemoryError`."""
    if not isinstance(fraction, float):
        raise TypeError(f"fraction must be a float, not {type(fraction).__name__}")
    if not 0 <= fraction <= 1:
        raise ValueError(f"fraction must lie between 0 and 1, but it is {fraction}")
    exhaustion.shares[gpu(device)] = fraction


def get_per_process_memory_fraction(device: DeviceLike | None = None) -> float:
    return exhaustion.shares.get(gpu(device), 1.0)


def get_allocator_backend() -> str:
    return "cudaMallocAsync" if os.environ.get("XLA_PYTHON_CLIENT_ALLOCATOR") == "cuda_async" else "native"


class MemPool:
    """A hint about which tensors should share memory. XLA decides that."""

    def __init__(self, allocator: None = None, use_on_oom: bool = False, no_split: bool = False) -> None:
        if allocator is not None:
            raise NotImplementedError("JAX allocates all memory, so a pool cannot have an allocator of its own")
        self.id = (0, next(_pool_ids))


@contextlib.contextmanager
def use_mem_pool(pool: MemPool, device: DeviceLike | None = None) -> Iterator[None]:
    index_of(device)
    yield


def mem_get_info(device: DeviceLike | None = None) -> tuple[int, int]:
    """The free and the total bytes that JAX may use. Other processes are not counted."""
    figures = _reported(device)
    total = _figure("bytes_limit", figures)
    return total - _figure("bytes_in_use", figures), total


def memory_summary(device: DeviceLike | None = None, abbreviated: bool = False) -> str:
    """A table of the figures. It is short, whatever `abbreviated` says."""
    figures = _since_reset(device)
    lines = [f"Memory of cuda:{index_of(device)}, in MiB", f"{'':<10}{'Current':>12}{'Peak':>12}"]
    for title, name in (("Allocated", "bytes_in_use"), ("Reserved", "pool_bytes"), ("Limit", "bytes_limit")):
        cells = [f"{figures[each] / 2**20:>12.1f}" for each in (name, f"peak_{name}") if each in figures]
        if cells:
            lines.append(f"{title:<10}{''.join(cells)}")
    return "\n".join(lines) + "\n"


def reset_peak_memory_stats(device: DeviceLike | None = None) -> None:
    figures = _reported(device)
    if gpu(device).platform != "cpu":
        _peaks_at_reset[index_of(device)] = _figure("peak_bytes_in_use", figures)
    exhaustion.peaks[gpu(device)] = _figure("bytes_in_use", figures)


reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats


def reset_accumulated_memory_stats(device: DeviceLike | None = None) -> None:
    if "num_allocs" in (figures := _reported(device)):
        _allocations_at_reset[index_of(device)] = figures["num_allocs"]


def empty_cache() -> None:
    """Free what unfinished copies to the host hold. JAX reuses freed memory, but cannot hand it back to the driver."""
    downloads.finish()


def ipc_collect() -> None:
    """There is nothing to collect: a tensor on a GPU reaches other processes as a copy."""


__getattr__ = missing_names(__name__)
