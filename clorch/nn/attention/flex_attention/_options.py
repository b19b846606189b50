"""The type of `flex_attention`'s hints."""

from __future__ import annotations

from typing import TypedDict

__all__ = ["FlexKernelOptions"]


class FlexKernelOptions(TypedDict, total=False):
    """They tune PyTorch's GPU kernels, and change no result."""

    num_warps: int
    num_stages: int
    BLOCK_M: int
    BLOCK_N: int
    BLOCK_M1: int
    BLOCK_N1: int
    BLOCK_M2: int
    BLOCK_N2: int
    kpack: int
    matrix_instr_nonkdim: int
    waves_per_eu: int
    PRESCALE_QK: bool
    ROWS_GUARANTEED_SAFE: bool
    BLOCKS_ARE_CONTIGUOUS: bool
    WRITE_DQ: bool
    FORCE_USE_FLEX_ATTENTION: bool
    USE_TMA: bool
    BACKEND: str
