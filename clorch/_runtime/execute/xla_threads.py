"""Runs CPU programs on threads that keep subnormals, and on no more of them than was asked for.

XLA sets each of its threads to flush subnormals, and has no option for it. So a program begins with a call that resets
the mode of the thread that runs it, and rearranges the pool if need be. The pool also runs the process's other JAX
code. If there is any, it gets the pool back as it was after each run of ours.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from clorch._runtime.execute import ffi, xla_pool
from clorch._runtime.ir import devices
from clorch._runtime.loops import library
from clorch._runtime.loops.library import loops
from clorch._runtime.memory import exhaustion
from clorch._runtime.observe import callsite
from clorch._runtime.system import thread_count, tuning
from clorch._runtime.system.deferred import jax

_TARGET = "clorch_begin"
# A run that has not begun by then is waiting for its inputs.
_SECONDS_TO_BEGIN = 0.002
_OUR_TOOLS = ("jax", "jaxlib", "optax", "orbax", "contextlib", "functools")

_lock = threading.RLock()
_wanted = xla_pool.AS_FOUND
# Released at each beginning. A `SimpleQueue` with several readers can wait for ever, despite its timeout.
_begun, _beginnings = threading.Lock(), 0
_launching = 0
# The mark of each thread's latest run.
_marks: dict[int, Any] = {}
_has_other_users = False


def beginning() -> Any:
    """For a program to return. XLA runs the call first, since it has no operands."""
    return jax.ffi.ffi_call(_TARGET, jax.ShapeDtypeStruct((), np.uint8))()


def _begin(pool: ffi.Pool) -> None:
    global _beginnings
    if xla_pool.present != _wanted:
        xla_pool.arrange(pool, _wanted)
    xla_pool.keep_subnormals()  # Not earlier, since arranging may copy this thread's mode.
    _beginnings += 1
    with contextlib.suppress(RuntimeError):
        _begun.release()


_handler = ffi.handler_for(_begin)


def _want(arrangement: xla_pool.Arrangement) -> bool:
    """Returns whether beginnings call Python. With the pool as wanted, a compiled one does the rest."""
    global _wanted
    _wanted = arrangement
    if loops is None:
        return True
    calls_python = xla_pool.present != arrangement
    loops.begin_with(ctypes.cast(_handler, ctypes.c_void_p).value if calls_python else 0)
    return calls_python


@functools.cache
def prepare() -> None:
    """Before the first program is compiled or loaded."""
    global _has_other_users
    if loops is None:
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(_handler), platform="cpu")
    else:
        jax.ffi.register_ffi_target(_TARGET, loops.begin_for_xla, platform="cpu")
        for name in library.IN_PROGRAMS:
            jax.ffi.register_ffi_target(f"clorch_{name}", getattr(loops, f"{name}_for_xla"), platform="cpu")
    _has_other_users = _has_other_users or bool(devices.jax_device(devices.CPU).client.live_executables())
    jax.monitoring.register_event_duration_secs_listener(_notice_compilation)


def launch(program: Callable[..., Any], arguments: list[Any], delivered: list[Any], device_count: int) -> None:
    """Append the results, less the one from `beginning`."""
    global _launching
    with _lock:
        # The devices of a divided program wait for each other, and need a thread each.
        calls_python = _want(xla_pool.Arrangement(True, thread_count.for_xla() if device_count == 1 else None))
        _launching += 1
    try:
        awaited = _beginnings + device_count * calls_python
        *results, _marks[threading.get_ident()] = program(*arguments)
        delivered.append(results)
        # The call needs the GIL, which recording the next step would hold for milliseconds.
        while _beginnings < awaited and _begun.acquire(timeout=_SECONDS_TO_BEGIN):
            pass
    finally:
        with _lock:
            _launching -= 1
            if _has_other_users:
                _give_back()


def _notice_compilation(event: str, duration_secs: float, **details: Any) -> None:
    global _has_other_users
    if not _has_other_users and event.endswith("backend_compile_duration") and not _is_for_us(sys._getframe(1)):
        with _lock:
            _has_other_users = True
            _give_back()


def _is_for_us(frame: FrameType | None) -> bool:
    while frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in _OUR_TOOLS:
        frame = frame.f_back
    return frame is not None and callsite.is_ours(frame)


@atexit.register
def _wait_for_runs() -> None:
    """At exit too, when a run that had not begun could no longer call Python."""
    while _marks and tuning.backend_is_usable():
        exhaustion.is_unusable(_marks.popitem()[1])  # This waits. A failure is reported with the results.


def _give_back() -> None:
    if _launching:
        return
    _wait_for_runs()
    _want(xla_pool.AS_FOUND)
    if xla_pool.present != _wanted:
        _only_beginning()().block_until_ready()


@functools.cache
def _only_beginning() -> Any:
    sharding = devices.sharding_on(devices.jax_device(devices.CPU))
    return jax.jit(beginning, out_shardings=sharding).lower().compile()
