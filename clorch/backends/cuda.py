"""Switches for products and attention on a GPU. Those for TF32 are honoured, and the rest are hints."""

from __future__ import annotations

from clorch._core import precision
from clorch._core.missing import missing_names
from clorch._core.switches import (
    cudnn_sdp_enabled,
    enable_cudnn_sdp,
    enable_flash_sdp,
    enable_math_sdp,
    enable_mem_efficient_sdp,
    flash_sdp_enabled,
    math_sdp_enabled,
    mem_efficient_sdp_enabled,
)
from clorch._runtime import devices
from clorch.backends._flags import checked_flag, fp32_property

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
    """Whether JAX has a plug-in for an accelerator that it may use."""
    return bool(devices.accelerator_backends())


class _Matmul:
    allow_fp16_reduced_precision_reduction = True
    allow_bf16_reduced_precision_reduction = True
    allow_fp16_accumulation = False
    fp32_precision = fp32_property("matmul")

    @property
    def allow_tf32(self) -> bool:
        return precision.get_float32_matmul_precision() != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        precision.set_float32_matmul_precision("high" if checked_flag("allow_tf32", allowed) else "highest")


matmul = _Matmul()

__getattr__ = missing_names(__name__)
