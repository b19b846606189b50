"""Device names, and the JAX devices behind them."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import importlib.util
import os
import re
import threading
from typing import Any

from clorch._runtime.system import tuning
from clorch._runtime.system.deferred import jax

_KNOWN_TYPES = ("cpu", "cuda", "meta", "mps", "xpu", "xla", "hip", "hpu", "mtia", "ipu", "lazy", "vulkan")
_BACKENDS = ("cuda", "rocm", "tpu", "METAL")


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
        return "cuda" if gpus() else "cpu", None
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
    if not gpus():
        raise AssertionError("Torch not compiled with CUDA enabled: JAX finds no GPU. Install clorch's 'cuda12' extra")
    if index >= len(gpus()):
        raise RuntimeError(f"CUDA error: invalid device ordinal {index}, there are {len(gpus())} devices")
    return _cuda(index)


@functools.cache
def _cuda(index: int) -> device:
    return device("cuda", index)


def is_accelerator_in_use() -> bool:
    return _cuda.cache_info().currsize > 0


@functools.cache
def accelerator_backends() -> list[str]:
    """The backends that JAX has a plug-in for and may use, best first. This starts none."""
    plugins = " ".join(plugin.name for plugin in importlib.metadata.entry_points(group="jax_plugins")).lower()
    if importlib.util.find_spec("libtpu") is not None:
        plugins += " tpu"
    allowed = os.environ.get("JAX_PLATFORMS", "").lower().replace("gpu", "cuda,rocm") or plugins
    return [backend for backend in _BACKENDS if backend.lower() in plugins and backend.lower() in allowed]


@functools.cache
def gpus() -> list[Any]:
    """The devices that go by the name "cuda": those of the first backend that has any."""
    for backend in accelerator_backends():
        tuning.before_backend_starts()
        with contextlib.suppress(RuntimeError):
            return list(jax.local_devices(backend=backend))
    return []


def jax_device(place: device) -> Any:
    """The JAX device behind a resolved device. This starts the backend."""
    tuning.before_backend_starts()
    return jax.local_devices(backend="cpu")[0] if place is CPU else gpus()[place.index or 0]


def sharding_on(jax_device: Any) -> Any:
    # Newer versions of JAX deprecate the class in favour of this function.
    make = getattr(jax.sharding, "make_single_device_sharding", None) or jax.sharding.SingleDeviceSharding
    return make(jax_device)
