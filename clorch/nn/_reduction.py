"""The spellings of a loss's reduction: a name, a number, or two deprecated flags."""

from __future__ import annotations

from clorch._runtime.observe import callsite

REDUCTIONS = ("none", "mean", "sum")
_DEPRECATION = "size_average and reduce are deprecated. Use reduction='{}' instead."


def get_enum(reduction: str) -> int:
    if reduction == "elementwise_mean":
        callsite.warn("reduction='elementwise_mean' is deprecated. Use 'mean'.")
        reduction = "mean"
    if reduction not in REDUCTIONS:
        raise ValueError(f"Unknown reduction {reduction}. Use 'none', 'mean' or 'sum'")
    return REDUCTIONS.index(reduction)


def legacy_get_string(size_average: bool | None, reduce: bool | None, emit_warning: bool = True) -> str:
    averages, reduces = (flag is None or flag for flag in (size_average, reduce))
    reduction = "none" if not reduces else "mean" if averages else "sum"
    if emit_warning:
        callsite.warn(_DEPRECATION.format(reduction))
    return reduction


def _with_flags(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """`reduction`, unless the two deprecated flags say otherwise."""
    if size_average is not None or reduce is not None:
        reduction = legacy_get_string(size_average, reduce, emit_warning=False)
        callsite.warn(_DEPRECATION.format(reduction))
    return reduction
