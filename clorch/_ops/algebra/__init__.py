"""Linear algebra. This exports what `torch` has, and `clorch.linalg` picks the rest from the same files."""

from clorch._ops.algebra.blas import addbmm, addmm, addmv, addmv_, addr, baddbmm, cross, ger, kron, outer, trace, vdot
from clorch._ops.algebra.contractions import einsum, inner, tensordot

__all__ = [
    "addbmm",
    "addmm",
    "addmv",
    "addmv_",
    "addr",
    "baddbmm",
    "cross",
    "einsum",
    "ger",
    "inner",
    "kron",
    "outer",
    "tensordot",
    "trace",
    "vdot",
]
