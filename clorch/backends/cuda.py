"""Switches for products and attention on a GPU. Those for TF32 are honoured, and the rest are hints."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from clorch._core.settings import precision
from clorch._core.settings.switches import (
    cudnn_sdp_enabled,
    enable_cudnn_sdp,
    enable_flash_sdp,
    enable_math_sdp,
    enable_mem_efficient_sdp,
    flash_sdp_enabled,
    math_sdp_enabled,
    mem_efficient_sdp_enabled,
    switch,
)
from clorch._core.support.missing import missing_names
from clorch._runtime.ir import devices
from clorch._runtime.system.backends import accelerators
from clorch.backends._flags import checked_flag, fp32_property

__all__ = [
    "allow_fp16_bf16_reduction_math_sdp",
    "cudnn_sdp_enabled",
    "enable_cudnn_sdp",
    "enable_flash_sdp",
    "enable_math_sdp",
    "enable_mem_efficient_sdp",
    "flash_sdp_enabled",
    "fp16_bf16_reduction_math_sdp_allowed",
    "is_built",
    "is_flash_attention_available",
    "math_sdp_enabled",
    "matmul",
    "mem_efficient_sdp_enabled",
    "sdp_kernel",
]


def is_built() -> bool:
    """Whether JAX has a plug-in for an accelerator that it may use."""
    return bool(accelerators()) or devices.gpu_count() > 0


def is_flash_attention_available() -> bool:
    """PyTorch's own FlashAttention kernels are not in clorch."""
    return False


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
allow_fp16_bf16_reduction_math_sdp, fp16_bf16_reduction_math_sdp_allowed = switch(False)


@contextlib.contextmanager
def sdp_kernel(
    enable_flash: bool = True, enable_math: bool = True, enable_mem_efficient: bool = True, enable_cudnn: bool = True
) -> Iterator[dict[str, object]]:
    """Set the four hints about attention's kernel for the length of a block."""
    with contextlib.ExitStack() as restore:
        for enable, is_enabled, wanted in (
            (enable_flash_sdp, flash_sdp_enabled, enable_flash),
            (enable_math_sdp, math_sdp_enabled, enable_math),
            (enable_mem_efficient_sdp, mem_efficient_sdp_enabled, enable_mem_efficient),
            (enable_cudnn_sdp, cudnn_sdp_enabled, enable_cudnn),
        ):
            restore.callback(enable, is_enabled())
            enable(wanted)
        yield {}


__getattr__ = missing_names(__name__)
