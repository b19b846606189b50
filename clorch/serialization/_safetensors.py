"""Reads the safetensors format."""

from __future__ import annotations

import math
import os
from typing import BinaryIO

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import wrap
from clorch._runtime.ir import dtypes
from clorch._runtime.memory.value import from_host

_DTYPES = {
    "BOOL": dtypes.bool,
    "BF16": dtypes.bfloat16,
    "C64": dtypes.complex64,
    "F8_E4M3": dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": dtypes.float8_e4m3fnuz,
    "F8_E5M2": dtypes.float8_e5m2,
    "F8_E5M2FNUZ": dtypes.float8_e5m2fnuz,
    "F8_E8M0": dtypes.float8_e8m0fnu,
    **{f"F{bits}": getattr(dtypes, f"float{bits}") for bits in (16, 32, 64)},
    **{
        f"{kind[0].upper()}{bits}": getattr(dtypes, f"{kind}{bits}")
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
}


def read(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    try:
        import safetensors
    except ImportError as error:
        raise ImportError(
            "This needs safetensors, from the pretrained extra: pip install 'clorch[pretrained]'"
        ) from error
    try:
        # Its NumPy reader has no float8, so it only checks the header and says what is in the file.
        with safetensors.safe_open(path, framework="numpy") as file:
            parts = {key: file.get_slice(key) for key in file.offset_keys()}
            types = {key: (part.get_dtype(), part.get_shape()) for key, part in parts.items()}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is not a valid safetensors file: {error}") from None
    with open(path, "rb") as contents:
        # The format allows no gaps, so the tensors follow the header and each other.
        contents.seek(int.from_bytes(contents.read(8), "little"), os.SEEK_CUR)
        return {key: _next_tensor(contents, *own) for key, own in types.items()}


def _next_tensor(contents: BinaryIO, code: str, shape: list[int]) -> Tensor:
    if code not in _DTYPES:
        raise ValueError(f"{contents.name} holds a tensor of type {code}, which clorch does not have")
    array = np.fromfile(contents, _DTYPES[code]._numpy, math.prod(shape)).reshape(shape)
    return wrap(from_host(array))
