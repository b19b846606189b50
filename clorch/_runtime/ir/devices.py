"""Device names, and the JAX devices behind them."""

from __future__ import annotations

import functools
import re
import threading
from typing import Any

from clorch._runtime.system import backends, tuning
from clorch._runtime.system.deferred import jax

_KNOWN_TYPES = ("cpu", "cuda", "meta", "mps", "xpu", "xla", "hip", "hpu", "mtia", "ipu", "lazy", "vulkan")


class device:
    """Where a tensor lives. As a context manager it sets the default device.

    "auto" gives "cuda" if there is an accelerator, and "cpu" otherwise.
    """

    __module__ = "clorch"
    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __init__(self, type: DeviceLike, index: int | None = None) -> None:
        if isinstance(type, device):
            name, named_index = type.type, type.index
        elif isinstance(type, str):
            name, named_index = _parse(type)
        elif isinstance(type, int) and not isinstance(type, bool):
            name, named_index = "cuda", type
        else:
            raise TypeError(f"a device is a string, an index or a torch.device, not {type.__class__.__name__}")
        if index is not None and named_index is not None:
            raise RuntimeError(f"The device {type} already names an index. Drop it, or the index argument")
        self.type, self.index = name, named_index if index is None else index
        if self.index is not None and self.index < 0:
            raise RuntimeError(f"The device index {self.index} is negative")

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type='{self.type}'" + (")" if self.index is None else f", index={self.index})")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and self.type == other.type and self.index == other.index

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.type,) if self.index is None else (self.type, self.index)

    def __enter__(self) -> device:
        selection.defaults.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        selection.defaults.pop()


DeviceLike = device | str | int


def _parse(text: str) -> tuple[str, int | None]:
    if text == "auto":
        return "cuda" if gpu_count() else "cpu", None
    match = re.fullmatch(r"([a-z_]+)(?::(0|[1-9]\d*))?", text)
    if match is None:
        raise RuntimeError(f"Invalid device string: '{text}'")
    if match[1] not in _KNOWN_TYPES:
        raise RuntimeError(f"Expected one of {', '.join(_KNOWN_TYPES)} device type at start of device string: {text}")
    return match[1], None if match[2] is None else int(match[2])


CPU, META = device("cpu"), device("meta")


class _Selection(threading.local):
    def __init__(self) -> None:
        self.defaults = [CPU]
        self.cuda_index = 0
        # If set, every device that a program names resolves to this one. Our own `CPU` object still means the host.
        self.only: device | None = None


selection = _Selection()


def resolve(given: DeviceLike | None) -> device:
    """The one object that stands for a usable device, so that devices of tensors compare with `is`."""
    if given is None:
        given = selection.defaults[-1]
    if given is CPU:
        return CPU
    named = selection.only or device(given)
    if named.type == "cpu":
        return CPU
    if named.type == "meta":
        return META
    if named.type != "cuda":
        raise RuntimeError(f"clorch has no '{named.type}' device. Use 'cpu' or 'cuda'")
    index = selection.cuda_index if named.index is None else named.index
    if index >= gpu_count():
        raise _absence(index)
    return _cuda(index)


def _absence(index: int) -> Exception:
    if gpu_count():
        return RuntimeError(f"CUDA error: invalid device ordinal {index}, there are {gpu_count()} devices")
    if backends.accelerators():
        return RuntimeError("No CUDA GPUs are available. Check the driver and CUDA_VISIBLE_DEVICES")
    return AssertionError(
        "Torch not compiled with CUDA enabled: JAX has no plug-in. Install clorch's 'cuda12' or 'cuda13' extra"
    )


@functools.cache
def _cuda(index: int) -> device:
    return device("cuda", index)


def is_accelerator_in_use() -> bool:
    return _cuda.cache_info().currsize > 0


def gpu_count() -> int:
    """Where it can be, this is known without starting a backend, so that a process may still fork."""
    count = backends.count_before_starting()
    return len(gpus()) if count is None else count


@functools.cache
def gpus() -> list[Any]:
    """The JAX devices that go by the name "cuda". This starts the backend."""
    return backends.start_gpus()


def jax_device(place: device) -> Any:
    """The JAX device behind a resolved device. This starts the backend."""
    tuning.require_usable_backend()
    if place is not CPU:
        return gpus()[place.index or 0]
    if not backends.host_devices():
        raise RuntimeError("This needs JAX's CPU backend, but JAX has started without it. Add cpu to JAX_PLATFORMS")
    return backends.host_devices()[0]


def sharding_on(jax_device: Any) -> Any:
    # Newer versions of JAX deprecate the class in favour of this function.
    make = getattr(jax.sharding, "make_single_device_sharding", None) or jax.sharding.SingleDeviceSharding
    return make(jax_device)
