"""The groups of dtypes that tests are run over."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

_INTEGRAL = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_FLOATING = (torch.float32, torch.float64)
_COMPLEX = (torch.complex64, torch.complex128)
_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_GROUPS = {
    "integral_types": _INTEGRAL,
    "floating_types": _FLOATING,
    "complex_types": _COMPLEX,
    "floating_and_complex_types": _FLOATING + _COMPLEX,
    "all_types": _FLOATING + _INTEGRAL,
    "all_types_and_complex": _FLOATING + _INTEGRAL + _COMPLEX,
    "all_types_complex_float8": _FLOATING + _INTEGRAL + _COMPLEX + _FLOAT8,
}


def _with(group: tuple[Any, ...], *more: Any) -> tuple[Any, ...]:
    return group + more


_MADE = {name + suffix: functools.partial(_with, group) for name, group in _GROUPS.items() for suffix in ("", "_and")}
globals().update(_MADE)

__all__ = [
    *_MADE,
    "float_to_corresponding_complex_type_map",
    "get_all_dtypes",
    "get_all_math_dtypes",
    "get_all_qint_dtypes",
    "numpy_to_torch_dtype_dict",
    "torch_to_numpy_dtype_dict",
]

_SHARED = (torch.bool, torch.float16, torch.uint16, torch.uint32, torch.uint64, *_GROUPS["all_types_and_complex"])
numpy_to_torch_dtype_dict = {np.dtype(str(dtype).removeprefix("torch.")).type: dtype for dtype in _SHARED}
torch_to_numpy_dtype_dict = {dtype: kind for kind, dtype in numpy_to_torch_dtype_dict.items()}
torch_to_numpy_dtype_dict[torch.bfloat16] = np.float32
float_to_corresponding_complex_type_map = dict(zip(_FLOATING, _COMPLEX, strict=True))
if hasattr(torch, "complex32"):
    torch_to_numpy_dtype_dict[torch.complex32] = np.complex64
    float_to_corresponding_complex_type_map[torch.float16] = torch.complex32


def get_all_qint_dtypes() -> list[Any]:
    return [torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4]


def get_all_dtypes(
    include_half: bool = True,
    include_bfloat16: bool = True,
    include_bool: bool = True,
    include_complex: bool = True,
    include_complex32: bool = False,
    include_qint: bool = False,
) -> list[Any]:
    found = [*_INTEGRAL, *_FLOATING, *[torch.float16] * include_half, *[torch.bfloat16] * include_bfloat16]
    found += [torch.bool] * include_bool + ([torch.complex32] if include_complex and include_complex32 else [])
    return [*found, *_COMPLEX * include_complex, *(get_all_qint_dtypes() if include_qint else [])]


def get_all_math_dtypes(device: str) -> list[Any]:
    return [*_INTEGRAL, *_FLOATING, *_COMPLEX]
