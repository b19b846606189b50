"""What NVIDIA's management library says of a GPU. The figures cover all processes."""

from __future__ import annotations

from typing import Any

from clorch._runtime.ir.devices import DeviceLike
from clorch._runtime.system import backends, nvml
from clorch.cuda._devices import index_of

__all__ = [
    "clock_rate",
    "device_memory_used",
    "list_gpu_processes",
    "memory_usage",
    "power_draw",
    "temperature",
    "utilization",
]

# NVML's numbers for the sensor on the die, and for the clock of the multiprocessors.
_DIE, _MULTIPROCESSORS = 0, 1


def _asked(question: str, device: DeviceLike | None, *arguments: int) -> Any:
    index, handles = index_of(device), nvml.visible()
    if handles is None or backends.simulated_count():
        raise RuntimeError("Only a whole NVIDIA GPU can be monitored, and that needs the nvidia-ml-py package")
    return getattr(nvml.library(), f"nvmlDeviceGet{question}")(handles[index], *arguments)


def utilization(device: DeviceLike | None = None) -> int:
    """The percentage of the last sampling period in which a kernel ran."""
    return int(_asked("UtilizationRates", device).gpu)


def memory_usage(device: DeviceLike | None = None) -> int:
    """The percentage of the last sampling period in which memory was read or written."""
    return int(_asked("UtilizationRates", device).memory)


def device_memory_used(device: DeviceLike | None = None) -> int:
    """In bytes."""
    return int(_asked("MemoryInfo", device).used)


def temperature(device: DeviceLike | None = None) -> int:
    """In degrees Celsius."""
    return int(_asked("Temperature", device, _DIE))


def power_draw(device: DeviceLike | None = None) -> int:
    """In milliwatts."""
    return int(_asked("PowerUsage", device))


def clock_rate(device: DeviceLike | None = None) -> int:
    """In megahertz."""
    return int(_asked("ClockInfo", device, _MULTIPROCESSORS))


def list_gpu_processes(device: DeviceLike | None = None) -> str:
    processes = _asked("ComputeRunningProcesses", device)
    lines = [
        f"process {each.pid:>10d} uses {(each.usedGpuMemory or 0) / 2**20:>12.3f} MB GPU memory" for each in processes
    ]
    return "\n".join([f"GPU:{index_of(device)}", *(lines or ["no processes are running"])])
