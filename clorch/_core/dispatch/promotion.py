"""PyTorch's type promotion. An op names its kind, and its body sees operands already converted."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence

from clorch._runtime.ir import dtypes
from clorch._runtime.ir.devices import CPU, device
from clorch._runtime.ir.dtypes import BOOLEAN, COMPLEX, FLOATING, INTEGRAL, dtype
from clorch._runtime.ir.layout import Spec


class Promote(enum.Enum):
    """Except under `NONE` and `EXACT`, half types compute in float32 and the result is rounded once."""

    NONE = "operands keep their dtypes"
    EXACT = "operands take their common dtype; for ops that only move or compare elements"
    COMMON = "operands take their common dtype"
    FLOAT = "as COMMON, but integers become the default float"
    LONG = "as COMMON, but integers become int64"
    MATCH = "operands must have one dtype, and a float or complex one"
    MATMUL = "operands must have one dtype; half types are widened on the CPU only"


_SIGNED_BY_SIZE = {1: dtypes.int8, 2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}
_BARELY_SUPPORTED = {dtypes.uint16, dtypes.uint32, dtypes.uint64, *dtypes.FLOAT8}


def promote_types(type1: dtype, type2: dtype) -> dtype:
    if type1 is type2:
        return type1
    if type1._refusal or type2._refusal:
        raise RuntimeError(f"There is no promotion between {type1} and {type2}")
    low, high = sorted((type1, type2), key=lambda each: (each._category, each.itemsize))
    if {low, high} & _BARELY_SUPPORTED and not (
        low._category == INTEGRAL and high.itemsize > 1 and high.is_floating_point
    ):
        raise RuntimeError(f"Promotion for uint16, uint32, uint64 and float8 types is not supported: {type1}, {type2}")
    if high.is_complex and low.is_floating_point:
        return promote_types(low, high.to_real()).to_complex()
    if low._category == high._category and low.itemsize == high.itemsize:
        return dtypes.float32 if high.is_floating_point else _SIGNED_BY_SIZE[2 * high.itemsize]
    return high


def result_type(operands: Sequence[Spec | type]) -> dtype:
    """Tensors with dimensions outrank 0-d tensors, which outrank numbers, unless the lesser is of a higher category."""
    ranks: list[list[dtype]] = [[], [], []]
    for operand in operands:
        if isinstance(operand, Spec):
            ranks[0 if operand.ndim else 1].append(operand.dtype)
        else:
            ranks[2].append(dtypes.of_number(operand))
    found = [functools.reduce(promote_types, rank) for rank in ranks if rank]
    return functools.reduce(lambda lesser, greater: _combine(greater, lesser), reversed(found))


def _combine(greater: dtype, lesser: dtype) -> dtype:
    if lesser._category <= greater._category:
        return greater
    if lesser._category == COMPLEX and greater._category == FLOATING:
        return greater.to_complex()
    return lesser


def can_cast(from_: dtype, to: dtype) -> bool:
    return from_._category <= to._category


def decide(kind: Promote, name: str, operands: Sequence[Spec | type], place: device) -> tuple[dtype, dtype]:
    """The dtype that the op computes in, and the one that it returns."""
    if kind in (Promote.MATCH, Promote.MATMUL):
        found = list(dict.fromkeys(operand.dtype for operand in operands if isinstance(operand, Spec)))
        if len(found) > 1:
            raise RuntimeError(f"{name}: the tensors need one common dtype, but there are {found[0]} and {found[1]}")
        result = found[0]
        if result._category < (FLOATING if kind is Promote.MATCH else INTEGRAL):
            raise NotImplementedError(f'"{name}" not implemented for {result}')
    else:
        result = result_type(operands)
    if result._category in (BOOLEAN, INTEGRAL):
        result = {Promote.FLOAT: dtypes.default, Promote.LONG: dtypes.int64}.get(kind, result)
    exact = kind is Promote.EXACT or (kind is Promote.MATMUL and place is not CPU)
    return result if exact and result is not dtypes.complex32 else dtypes.widened(result), result
