"""What JAX's allocator holds on a GPU. Work that is recorded and has not run holds nothing yet."""

from __future__ import annotations

from clorch._core.missing import missing_names
from clorch._runtime.devices import DeviceLike
from clorch.cuda._devices import gpu, is_available

__all__ = ["empty_cache", "max_memory_allocated", "max_memory_reserved", "memory_allocated", "memory_reserved"]


def _statistic(name: str, device: DeviceLike | None) -> int:
    if not is_available():
        return 0
    statistics = gpu(device).memory_stats() or {}
    if name not in statistics:
        raise RuntimeError(f"The allocator that JAX is using on this GPU does not report '{name}'")
    return int(statistics[name])


def memory_allocated(device: DeviceLike | None = None) -> int:
    return _statistic("bytes_in_use", device)


def max_memory_allocated(device: DeviceLike | None = None) -> int:
    return _statistic("peak_bytes_in_use", device)


def memory_reserved(device: DeviceLike | None = None) -> int:
    return _statistic("pool_bytes", device)


def max_memory_reserved(device: DeviceLike | None = None) -> int:
    return _statistic("peak_pool_bytes", device)


def empty_cache() -> None:
    """A hint that has no effect: JAX reuses freed memory, but offers no way to hand it back to the driver."""


__getattr__ = missing_names(__name__)
