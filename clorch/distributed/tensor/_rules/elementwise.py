"""Ops whose tensors broadcast against one another."""

from __future__ import annotations

from typing import Any

from clorch._core.dispatch.calls import KernelOp
from clorch._core.dispatch.define import entry_of
from clorch.distributed.tensor._choosing import Dims
from clorch.distributed.tensor._rules.registry import Call, Function, broadcast_labels

OPERATORS = ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
# Those that are composed of other ops. The rest declare it.
_COMPOSED = frozenset(
    """
    abs celu clamp clamp_max clamp_min clone complex conj_physical copy elu eq fill float_power ge gt hardshrink
    hardsigmoid hardswish hardtanh invert isclose ldexp le leaky_relu lerp logit lt masked_fill mish ne neg polar
    polygamma pos positive relu relu6 round selu silu softshrink softsign square tanhshrink threshold where zero
    """.split()  # noqa: SIM905
    + [prefix + name for name in OPERATORS for prefix in ("", "r", "i")]
)


def is_elementwise(func: Function) -> bool:
    entry = entry_of(func)
    if entry is None:
        return False
    entry = entry_of(entry.body) or entry
    return func.__name__.strip("_") in _COMPOSED or (isinstance(entry, KernelOp) and entry.planner.traits.pointwise)


def _linear_groups(call: Call, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    name, operands = call.name, call.operands
    if name in ("add", "radd", "iadd", "sub", "rsub", "isub", "copy"):
        return [operands] if len(operands) == 2 and operands[0].dtype is operands[1].dtype else []
    if name in ("mul", "rmul", "imul"):
        return [[each] for each in operands]
    if name in ("div", "idiv", "truediv", "itruediv", "true_divide"):
        return [args[:1]] if kwargs.get("rounding_mode") is None else []
    return [operands] if name in ("neg", "pos", "positive", "zero") else []


def elementwise(call: Call, *args: Any, **kwargs: Any) -> Dims | None:
    if call.name == "where" and len(args) + len(kwargs) == 1:
        return None
    shape = call.results[0].shape
    labelled = [(each, broadcast_labels(each.shape, shape)) for each in call.operands]
    linear, only_moves = _linear_groups(call, args, kwargs), call.name in ("copy", "zero")
    return Dims(labelled, range(len(shape)), linear=linear, only_moves=only_moves)
