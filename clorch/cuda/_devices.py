"""Counting, choosing and describing GPUs."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import devices
from clorch._runtime.ir.devices import DeviceLike
from clorch._runtime.memory import downloads, exhaustion
from clorch._runtime.record import segment
from clorch._runtime.system import backends, nvml

__all__ = [
    "can_device_access_peer",
    "current_device",
    "device",
    "device_count",
    "device_of",
    "get_arch_list",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_gencode_flags",
    "init",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "is_tf32_supported",
    "set_device",
    "synchronize",
]

_SIMULATED_CAPABILITY = (8, 0)
# NVML's number for this kind of access between GPUs.
_READING = 0


def index_of(given: DeviceLike | None) -> int:
    """The index of a GPU that exists. None means the current one."""
    if given is not None and devices.device(given).type != "cuda":
        raise ValueError(f"{given} is not a CUDA device")
    return devices.resolve("cuda" if given is None else given).index or 0


def gpu(given: DeviceLike | None) -> Any:
    index = index_of(given)
    return devices.jax_device(devices.resolve(index))


def _selects_nothing(given: DeviceLike | None) -> bool:
    return given is None or (isinstance(given, int) and given < 0)


def is_available() -> bool:
    return devices.gpu_count() > 0


def device_count() -> int:
    return devices.gpu_count()


def init() -> None:
    """Start the GPU backend, or raise if there is no GPU."""
    gpu(None)


def is_initialized() -> bool:
    return is_available() and devices.is_accelerator_in_use()


def current_device() -> int:
    return index_of(None)


def set_device(device: DeviceLike) -> None:
    """Choose the GPU that "cuda" means in this thread. A negative index changes nothing."""
    if device is None or (isinstance(device, str | devices.device) and devices.device(device).index is None):
        raise ValueError(f"{device} names no device index. Pass an int, or a device such as 'cuda:0'")
    if not _selects_nothing(device):
        devices.selection.cuda_index = backends.chosen_index = index_of(device)


class device:
    """Within the block, "cuda" means this GPU. None or a negative index changes nothing."""

    def __init__(self, device: DeviceLike | None) -> None:
        self.idx = -1 if _selects_nothing(device) else index_of(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = devices.selection.cuda_index
        if self.idx >= 0:
            devices.selection.cuda_index = self.idx

    def __exit__(self, *exception: object) -> None:
        if self.idx >= 0:
            devices.selection.cuda_index = self.prev_idx


class device_of(device):
    """Within the block, "cuda" means the GPU that holds `obj`, if one does."""

    def __init__(self, obj: Tensor) -> None:
        super().__init__(obj.get_device())


def get_device_name(device: DeviceLike | None = None) -> str:
    card = gpu(device)
    return "Simulated GPU" if card.platform == "cpu" else str(card.device_kind)


def get_device_capability(device: DeviceLike | None = None) -> tuple[int, int]:
    """The compute capability of one of NVIDIA's GPUs, and (0, 0) for any other accelerator."""
    card = gpu(device)
    match = re.fullmatch(r"(\d+)\.(\d+)", str(getattr(card, "compute_capability", "")))
    if card.platform == "cpu":
        return _SIMULATED_CAPABILITY
    return (0, 0) if match is None else (int(match[1]), int(match[2]))


@dataclasses.dataclass(frozen=True)
class _CudaDeviceProperties:
    """`total_memory` is what JAX may use. A figure that the plug-in does not report is 0."""

    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: DeviceLike | None = None) -> _CudaDeviceProperties:
    card = gpu(device)
    memory, cores = exhaustion.statistics(card).get("bytes_limit", 0), getattr(card, "core_count", 0)
    return _CudaDeviceProperties(get_device_name(device), *get_device_capability(device), memory, cores)


def get_arch_list() -> list[str]:
    """XLA compiles for whichever GPUs there are."""
    capabilities = {get_device_capability(index) for index in range(device_count())}
    return [f"sm_{major}{minor}" for major, minor in sorted(capabilities) if major]


def get_gencode_flags() -> str:
    return " ".join(f"-gencode compute=compute_{arch[3:]},code={arch}" for arch in get_arch_list())


def can_device_access_peer(device: DeviceLike, peer_device: DeviceLike) -> bool:
    """Whether the driver lets one GPU read the other's memory."""
    own, peer = index_of(device), index_of(peer_device)
    if own == peer or (handles := nvml.visible()) is None or backends.simulated_count():
        return False
    library = nvml.library()
    return bool(library.nvmlDeviceGetP2PStatus(handles[own], handles[peer], _READING) == library.NVML_P2P_STATUS_OK)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """XLA emulates bfloat16 on GPUs older than Ampere."""
    return is_available() and (including_emulation or not (0, 0) < get_device_capability() < (8, 0))


def is_tf32_supported() -> bool:
    return is_available() and get_device_capability() >= (8, 0)


def synchronize(device: DeviceLike | None = None) -> None:
    """Finish all pending work, and raise any error that it holds."""
    index_of(device)
    segment.synchronize()
    downloads.finish()
