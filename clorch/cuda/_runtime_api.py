"""The little of CUDA's runtime that scripts reach for."""

from __future__ import annotations

from clorch.cuda import profiler
from clorch.cuda._devices import index_of

__all__ = [
    "AcceleratorError",
    "CudaError",
    "DeferredCudaCallError",
    "check_error",
    "cudaStatus",
    "cudart",
    "get_sync_debug_mode",
    "has_half",
    "has_magma",
    "set_sync_debug_mode",
]

has_half, has_magma = True, False


class cudaStatus:
    SUCCESS, ERROR_NOT_READY = 0, 34


class AcceleratorError(RuntimeError):
    """For `except` clauses and a script's own use. A failure inside XLA is a RuntimeError of JAX's."""


class CudaError(RuntimeError):
    def __init__(self, code: int) -> None:
        super().__init__(f"CUDA error ({code})")


class DeferredCudaCallError(Exception):
    """For `except` clauses. clorch defers no call until CUDA starts."""


def check_error(res: int) -> None:
    if res != cudaStatus.SUCCESS:
        raise CudaError(res)


class _Runtime:
    def cudaProfilerStart(self) -> int:
        profiler.start()
        return cudaStatus.SUCCESS

    def cudaProfilerStop(self) -> int:
        profiler.stop()
        return cudaStatus.SUCCESS


def cudart() -> _Runtime:
    """It has only the profiler's two functions."""
    index_of(None)
    return _Runtime()


def get_sync_debug_mode() -> int:
    return 0


def set_sync_debug_mode(debug_mode: int | str) -> None:
    if debug_mode not in (0, "default"):
        raise NotImplementedError(
            "clorch does not warn or raise at a wait. print(clorch.explain()) lists the lines that read"
        )
