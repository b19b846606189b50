"""Layouts from numbers that a script or a file gives."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.layout import Layout, layout_of, spec_of


def checked_layout(
    dtype: dtypes.dtype, device: devices.device, offset: int, size: Sequence[int], stride: Sequence[int] | None
) -> Layout:
    shape = tuple(map(operator.index, size))
    strides = None if stride is None else tuple(map(operator.index, stride))
    if strides is not None and len(strides) != len(shape):
        raise RuntimeError(f"unequal size and stride counts: {len(shape)} and {len(strides)}")
    if not all(0 <= number < 2**63 for number in (operator.index(offset), *shape, *(strides or ()))):
        raise RuntimeError(f"Invalid window: size {list(shape)}, stride {strides}, storage offset {offset}")
    return layout_of(spec_of(shape, dtype, device), strides)
