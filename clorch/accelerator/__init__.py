"""The accelerator, whatever its make. Its device type is always "cuda"."""

from __future__ import annotations

from typing import Any

from clorch import cuda
from clorch._core.support.missing import missing_names
from clorch._runtime.ir import devices
from clorch._runtime.ir.devices import DeviceLike
from clorch.accelerator import _streams

__all__ = [
    "current_accelerator",
    "current_device_idx",
    "current_device_index",
    "current_stream",
    "device_count",
    "device_index",
    "empty_cache",
    "get_memory_info",
    "is_available",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_accumulated_memory_stats",
    "reset_peak_memory_stats",
    "set_device_idx",
    "set_device_index",
    "set_stream",
    "synchronize",
]

is_available, device_count = cuda.is_available, cuda.device_count


def current_accelerator(check_available: bool = False) -> devices.device | None:
    """None if there is no accelerator. That is checked in either case."""
    return devices.device("cuda") if is_available() else None


def _index(device: DeviceLike | None = None) -> int:
    if not is_available():
        raise RuntimeError("Cannot access accelerator device when none is available.")
    return cuda._devices.index_of(device)


def current_device_index() -> int:
    return _index()


def set_device_index(device: DeviceLike, /) -> None:
    _index()
    cuda.set_device(device)


current_device_idx, set_device_idx = current_device_index, set_device_index


class device_index(cuda.device):
    """Within the block, this device is current. None changes nothing."""

    def __init__(self, device: int | None, /) -> None:
        super().__init__(device)


def current_stream(device: DeviceLike | None = None, /) -> _streams.Stream:
    return cuda.current_stream(_index(device))


def set_stream(stream: _streams.Stream) -> None:
    _index()
    _streams.make_current(stream)


def synchronize(device: DeviceLike | None = None, /) -> None:
    cuda.synchronize(_index(device))


def empty_cache() -> None:
    _index()
    cuda.empty_cache()


def get_memory_info(device_index: DeviceLike | None = None, /) -> tuple[int, int]:
    return cuda.mem_get_info(_index(device_index))


def memory_stats(device_index: DeviceLike | None = None, /) -> dict[str, Any]:
    return cuda.memory_stats(_index(device_index))


def memory_allocated(device_index: DeviceLike | None = None, /) -> int:
    return cuda.memory_allocated(_index(device_index))


def max_memory_allocated(device_index: DeviceLike | None = None, /) -> int:
    return cuda.max_memory_allocated(_index(device_index))


def memory_reserved(device_index: DeviceLike | None = None, /) -> int:
    return cuda.memory_reserved(_index(device_index))


def max_memory_reserved(device_index: DeviceLike | None = None, /) -> int:
    return cuda.max_memory_reserved(_index(device_index))


def reset_peak_memory_stats(device_index: DeviceLike | None = None, /) -> None:
    cuda.reset_peak_memory_stats(_index(device_index))


def reset_accumulated_memory_stats(device_index: DeviceLike | None = None, /) -> None:
    cuda.reset_accumulated_memory_stats(_index(device_index))


__getattr__ = missing_names(__name__)
