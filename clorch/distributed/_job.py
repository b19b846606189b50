"""This process's membership of a `jax.distributed` job, which lasts until it exits."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import gc
import ipaddress
import os
import queue
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import jax
import numpy as np

from clorch._runtime import cache, devices, segment, tuning
from clorch._runtime.value import Value
from clorch.distributed._errors import DistNetworkError, DistStoreError

_T = TypeVar("_T")

# When one of JAX's own limits passes, it aborts the process. So they are put out of reach, and `within` keeps time.
NEVER = 20 * 24 * 3600
_SECONDS_FOR_EXIT_HANDLERS = 1
_PR_SET_PDEATHSIG = 1

# The rank and the world size, once joined.
place: tuple[int, int] | None = None
# Why no more collectives can run.
fault: str | None = None
_pid: int | None = None
_farewell: Callable[[], bool] | None = None
_failing_status: queue.SimpleQueue[int] = queue.SimpleQueue()


def within(seconds: float, function: Callable[[], _T]) -> _T:
    """Call `function`, or raise TimeoutError. Unlike a wait inside XLA, this one also ends at Ctrl-C."""
    outcome: Future[_T] = Future()
    _calls_in(os.getpid()).put((function, outcome))
    return outcome.result(seconds)


@functools.cache
def _calls_in(pid: int) -> queue.SimpleQueue[Any]:
    """The queue of a thread that, unlike an executor's, is not waited for at exit."""
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            settle(*calls.get())

    threading.Thread(target=serve, name="clorch.distributed", daemon=True).start()
    return calls


def settle(function: Callable[[], _T], outcome: Future[_T]) -> None:
    try:
        outcome.set_result(function())
    except Exception as error:
        outcome.set_exception(error)


def join(host: str, port: int, rank: int, size: int, seconds: float, farewell: Callable[[], bool]) -> None:
    """Meet the other ranks. `farewell` is called at exit, and says whether they are all exiting too."""
    global place, fault, _pid, _farewell
    if place is not None and place != (rank, size):
        raise RuntimeError(f"This process joined as rank {place[0]} of {place[1]}, which lasts until it exits")
    if place is not None or size == 1:
        return
    is_local = _is_loopback(host) or os.environ.get("LOCAL_WORLD_SIZE") == str(size)
    if is_local:
        host = host if _is_loopback(host) and host != "localhost" else "127.0.0.1"
        _warn_if_gloo_is_exposed()
    if rank == 0:
        _require_free(host if is_local else "", port)
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    gpu_values = _stop_backend()
    place, _pid, _farewell = (rank, size), os.getpid(), farewell
    atexit.register(leave)
    threading.Thread(target=_exit_when_failed, daemon=True).start()
    fault = f"not all of the {size} ranks joined at {address} within {seconds:g} s"
    try:
        within(seconds, functools.partial(_connect, address, address if is_local else None, rank, size))
    except TimeoutError:
        raise DistStoreError(f"Rank {rank} timed out: {fault}") from None
    fault = None
    with jax.enable_x64(True):
        for value in gpu_values:
            value.data = jax.device_put(value.data, devices.jax_device(value.spec.device))


def _connect(address: str, listen_at: str | None, rank: int, size: int) -> None:
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    jax.distributed.initialize(
        address,
        size,
        rank,
        cluster_detection_method="deactivate",
        initialization_timeout=NEVER,
        shutdown_timeout_seconds=NEVER,
        coordinator_bind_address=listen_at,
    )
    devices.jax_device(devices.CPU)  # Starting the backend needs all ranks.


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _warn_if_gloo_is_exposed() -> None:
    with contextlib.suppress(OSError):
        address = socket.gethostbyname(socket.gethostname())
        if not _is_loopback(address):
            warnings.warn(
                f"This job is on one machine, but gloo will listen on {address}, which the host's name resolves to. "
                "JAX has no setting for that. Map the name to 127.0.0.1 in /etc/hosts to keep gloo on loopback",
                stacklevel=4,
            )


def _require_free(host: str, port: int) -> None:
    # JAX would crash on a port that is taken, or share it with another job.
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise DistNetworkError(
            f"Rank 0 cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another MASTER_PORT"
        ) from None


def _stop_backend() -> list[Value]:
    """JAX can join only before its backend starts. Move all data to the host, and return what belongs on a GPU."""
    from jax.extend.backend import clear_backends

    tuning.require_usable_backend()
    segment.synchronize()
    values = [each for each in gc.get_objects() if type(each) is Value]
    held = [value for value in values if isinstance(value.data, jax.Array) and not value.data.is_deleted()]
    for value in held:
        value.data = np.array(value.data)
    for value in values:
        if hasattr(value, "uploaded"):
            del value.uploaded
    cache.drop_executables()
    devices.gpus.cache_clear()
    clear_backends()
    return [value for value in held if value.spec.device is not devices.CPU]


def leave(status: int = 0) -> None:
    """Wait until all ranks have finished. A rank that failed, or whose job did, exits without them instead."""
    global _pid
    if _pid != os.getpid() or _farewell is None:
        return
    _pid = None
    if not (status or fault or hasattr(sys, "last_value")) and _farewell():
        jax.distributed.shutdown()
        return
    _failing_status.put(status or 1)


def _exit_when_failed() -> None:
    """JAX's own exit handler would wait for the other ranks. This thread starts early, as none can start at exit."""
    status = _failing_status.get()
    time.sleep(_SECONDS_FOR_EXIT_HANDLERS)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def die_with_parent() -> None:
    """A launcher that is killed cannot stop its ranks."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def leave_for(request: SystemExit) -> None:
    """Exit handlers are not told the status, so whatever runs a rank's program passes it on."""
    leave(request.code if isinstance(request.code, int) else int(request.code is not None))
