"""Tells a profiler such as Nsight Systems when to collect."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator

from clorch._core.support.missing import missing_names
from clorch._runtime.record import segment
from clorch.cuda._devices import gpu

__all__ = ["profile", "start", "stop"]


def _tell_driver(name: str) -> None:
    """The driver wants a current context, which XLA does not leave on the calling thread."""
    card = gpu(None)
    segment.synchronize()
    if card.platform == "cpu":
        return
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    with contextlib.ExitStack() as stack:
        status = driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), card.local_hardware_id)
        if not status:
            stack.callback(driver.cuDevicePrimaryCtxRelease_v2, card.local_hardware_id)
            status = driver.cuCtxPushCurrent_v2(context)
        if not status:
            stack.callback(driver.cuCtxPopCurrent_v2, ctypes.byref(context))
            status = getattr(driver, name)()
    if status:
        raise RuntimeError(f"{name} failed with CUDA's error {status}")


def start() -> None:
    _tell_driver("cuProfilerStart")


def stop() -> None:
    _tell_driver("cuProfilerStop")


@contextlib.contextmanager
def profile() -> Iterator[None]:
    start()
    try:
        yield
    finally:
        stop()


__getattr__ = missing_names(__name__)
