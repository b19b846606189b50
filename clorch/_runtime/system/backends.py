"""Starts JAX's backends, once it is known what they should open."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import importlib.util
import os
import sys
from typing import Any

from clorch._runtime.system import nvml, tuning
from clorch._runtime.system.deferred import jax

_BACKENDS = ("cuda", "rocm", "tpu", "METAL")
_MOST_SIMULATED = 64
_MEMORY_SETTINGS = (
    "XLA_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_ALLOCATOR",
    "TF_GPU_ALLOCATOR",
)

# The GPU that `set_device` last chose, and the only one that this process has opened if it is a rank.
chosen_index: int | None = None
own_index: int | None = None
# This process's rank on its machine and how many there are, where no launcher says so.
local_rank: tuple[int, int] | None = None


@functools.cache
def accelerators() -> list[str]:
    """The backends that JAX has a plug-in for and may use, best first. This starts none."""
    plugins = " ".join(plugin.name for plugin in importlib.metadata.entry_points(group="jax_plugins")).lower()
    if importlib.util.find_spec("libtpu") is not None:
        plugins += " tpu"
    allowed = os.environ.get("JAX_PLATFORMS", "").lower().replace("gpu", "cuda,rocm") or plugins
    return [backend for backend in _BACKENDS if backend.lower() in plugins and backend.lower() in allowed]


@functools.cache
def simulated_count() -> int:
    """How many of JAX's CPU devices act as GPUs."""
    given = os.environ.get("CLORCH_SIMULATED_GPUS") or "0"
    if not given.isdecimal() or int(given) > _MOST_SIMULATED:
        raise ValueError(f"CLORCH_SIMULATED_GPUS must be a number from 0 to {_MOST_SIMULATED}, not {given!r}")
    return int(given)


@functools.cache
def count_before_starting() -> int | None:
    """The number of GPUs, if that can be known. As CUDA does, it reads the environment once."""
    if simulated_count():
        return simulated_count()
    handles = nvml.visible() if accelerators() == ["cuda"] else None
    return None if handles is None else len(handles)


def _index_of_rank(count: int | None) -> int | None:
    """Each GPU that a process opens costs it hundreds of megabytes there, so with a rank for each, it opens one."""
    launched = [os.environ.get(name, "") for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE")]
    rank, size = map(int, launched) if all(map(str.isdecimal, launched)) else local_rank or (0, 1)
    if size == 1 or size != count or not tuning.is_enabled() or jax.config.values["jax_cuda_visible_devices"] != "all":
        return None
    return rank if chosen_index is None else chosen_index


@functools.cache
def _configure() -> None:
    """None of this has any effect if other code has started JAX."""
    global own_index
    platforms = jax.config.values["jax_platforms"]
    if platforms and "cpu" not in platforms.split(","):  # The first remains JAX's default.
        jax.config.update("jax_platforms", f"{platforms},cpu")
    count, is_simulated = count_before_starting(), simulated_count() > 0
    own_index = _index_of_rank(count)
    if is_simulated and jax.config.values["jax_num_cpu_devices"] <= simulated_count():
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", simulated_count() + 1)
    if "cuda" in accelerators() and not is_simulated:
        if own_index is not None:
            jax.config.update("jax_cuda_visible_devices", str(own_index))
        if tuning.is_enabled() and os.environ.keys().isdisjoint(_MEMORY_SETTINGS):
            # JAX's own allocator stops at three quarters of the card, and cannot join the pieces in which it grew.
            os.environ.update(XLA_PYTHON_CLIENT_ALLOCATOR="cuda_async", XLA_CLIENT_MEM_FRACTION="1")


def _devices_of(backend: str) -> list[Any]:
    """Empty if JAX has passed it over."""
    tuning.before_backend_starts()
    _configure()
    try:
        return list(jax.local_devices(backend=backend))
    except RuntimeError as error:
        if str(error).startswith("Unknown backend"):
            return []
        raise RuntimeError(
            f"JAX could not start its devices, and JAX_PLATFORMS=cpu would do without a GPU. {error}"
        ) from error


@functools.cache
def host_devices() -> list[Any]:
    """Empty if other code has started JAX without its CPU backend."""
    return _devices_of("cpu")


def has_host() -> bool:
    """This leaves importing JAX to whichever thread needs it first."""
    return "jax" not in sys.modules or bool(host_devices())


def start_gpus() -> list[Any]:
    """The devices of the first backend that has any. In a rank that has opened one, each index stands for that."""
    count = count_before_starting()
    if count == 0:
        return []
    if simulated_count():
        found = host_devices()[-simulated_count() :]  # The host keeps the first to itself if there is one to spare.
        if len(found) < simulated_count():
            raise RuntimeError(
                f"JAX has started with too few CPU devices. Set JAX_NUM_CPU_DEVICES={simulated_count() + 1}"
            )
        found = found if own_index is None else found[:1]
    else:
        found = next(filter(None, map(_devices_of, accelerators())), [])
    if count and not found:
        raise RuntimeError(f"NVIDIA's driver has {count} GPU(s), but JAX's plug-in did not load. JAX has logged why")
    return found * count if count and own_index is not None and len(found) == 1 else found
