"""The dtypes that programs may name, compare and ask about, but that no tensor can have."""

from __future__ import annotations

from clorch._runtime.ir.dtypes import FLOATING, INTEGRAL, dtype

_QUANTIZED = "it has no quantized tensors. Use bfloat16, or keep the integers and their scale in separate tensors"
_PACKED = "it stores no elements that lack arithmetic of their own. Keep the bytes in a uint8 tensor"


def _unheld(name: str, carrier: str = "uint8", reason: str = _PACKED, category: int = INTEGRAL) -> dtype:
    return dtype(name, carrier, category, is_borrowed=True, refusal=f"clorch cannot hold torch.{name}: {reason}")


qint8, qint32 = _unheld("qint8", "int8", _QUANTIZED), _unheld("qint32", "int32", _QUANTIZED)
quint8, quint4x2, quint2x4 = (_unheld(name, reason=_QUANTIZED) for name in ("quint8", "quint4x2", "quint2x4"))
bits1x8, bits2x4, bits4x2, bits8 = map(_unheld, ("bits1x8", "bits2x4", "bits4x2", "bits8"))
bits16 = _unheld("bits16", "uint16")
uint1, uint2, uint3, uint4, uint5, uint6, uint7 = (_unheld(f"uint{width}") for width in range(1, 8))
int1, int2, int3, int4, int5, int6, int7 = (_unheld(f"int{width}", "int8") for width in range(1, 8))
float4_e2m1fn_x2 = _unheld("float4_e2m1fn_x2", "int8", category=FLOATING)
bit = uint1
