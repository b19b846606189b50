"""Hints for products and attention on a GPU. They can be set and read back, and XLA does not consult them."""

from __future__ import annotations

from collections.abc import Callable

from clorch._core import hints
from clorch._core.missing import missing_names
from clorch._runtime import devices

__all__ = [
    "cudnn_sdp_enabled",
    "enable_cudnn_sdp",
    "enable_flash_sdp",
    "enable_math_sdp",
    "enable_mem_efficient_sdp",
    "flash_sdp_enabled",
    "is_built",
    "math_sdp_enabled",
    "matmul",
    "mem_efficient_sdp_enabled",
]


def is_built() -> bool:
    """Whether JAX has a CUDA plug-in that it may use."""
    return devices.gpu_may_exist()


class _Matmul:
    allow_fp16_reduced_precision_reduction = True
    allow_bf16_reduced_precision_reduction = True
    allow_fp16_accumulation = False
    fp32_precision = "none"

    @property
    def allow_tf32(self) -> bool:
        return hints.get_float32_matmul_precision() != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        hints.set_float32_matmul_precision("high" if allowed else "highest")


def _switch() -> tuple[Callable[[bool], None], Callable[[], bool]]:
    state = True

    def enable(enabled: bool) -> None:
        nonlocal state
        state = bool(enabled)

    return enable, lambda: state


matmul = _Matmul()
enable_cudnn_sdp, cudnn_sdp_enabled = _switch()
enable_flash_sdp, flash_sdp_enabled = _switch()
enable_math_sdp, math_sdp_enabled = _switch()
enable_mem_efficient_sdp, mem_efficient_sdp_enabled = _switch()

__getattr__ = missing_names(__name__)
