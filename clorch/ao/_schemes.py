"""The forms in which a weight can be held."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from clorch._core.tensor import formats
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.unheld_dtypes import qint8


@dataclass(frozen=True)
class Scheme:
    """It stands where a QConfig of PyTorch's has the maker of an observer, and so can be called."""

    dtype: dtypes.dtype
    qscheme: formats.qscheme | None = None

    def __call__(self) -> Scheme:
        return self


PER_TENSOR = Scheme(qint8, formats.per_tensor_symmetric)
PER_CHANNEL = Scheme(qint8, formats.per_channel_symmetric)
HALF = Scheme(dtypes.float16)


def scheme_for(dtype: dtypes.dtype) -> Scheme:
    if dtype not in (qint8, dtypes.float16):
        raise RuntimeError(f"A dynamically quantized layer takes dtype torch.qint8 or torch.float16, not {dtype}")
    return PER_TENSOR if dtype is qint8 else HALF


def scheme_of(layer: Any) -> Scheme:
    """What a float layer's `qconfig` asks for."""
    if not hasattr(layer, "qconfig"):
        raise AssertionError(f"from_float() needs a qconfig on the {type(layer).__name__}")
    scheme = getattr(layer.qconfig, "weight", layer.qconfig) or PER_TENSOR
    if scheme not in (PER_TENSOR, PER_CHANNEL, HALF):
        raise NotImplementedError(
            f"clorch cannot quantize weights with {scheme!r}. "
            "Use default_dynamic_qconfig, per_channel_dynamic_qconfig or float16_dynamic_qconfig"
        )
    return scheme
