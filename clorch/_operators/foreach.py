"""The `_foreach_*` functions, which apply an op to each tensor of a list. The segment does the fusing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor

_UNARY = """
    abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 neg reciprocal round
    rsqrt sigmoid sign sin sinh sqrt tan tanh trunc
"""
# For each op: its further parameters, which may be lists, and its options, which are the same for every tensor.
_WITH_BOTH_FORMS: dict[str, tuple[str, str]] = {
    **dict.fromkeys(_UNARY.split(), ("", "")),
    **dict.fromkeys(("add", "sub"), ("other", "alpha")),
    **dict.fromkeys(("mul", "div", "clamp_min", "clamp_max", "maximum", "minimum"), ("other", "")),
    **dict.fromkeys(("addcmul", "addcdiv"), ("tensor1 tensor2 value", "")),
    "lerp": ("tensors1 weight", ""),
    "pow": ("exponent", ""),
}
_PARAMETERS = {
    **{name + suffix: parameters for name, parameters in _WITH_BOTH_FORMS.items() for suffix in ("", "_")},
    "clone": ("", "memory_format"),
    "copy_": ("src non_blocking", ""),
    "max": ("", ""),
    "mm": ("mat2", ""),
    "norm": ("ord dtype", ""),
    "powsum": ("ord dtype", ""),
    "zero_": ("", ""),
}
_OPTIONAL = {"value": 1, "non_blocking": False, "ord": 2, "dtype": None}
# PyTorch names a parameter after what each overload takes.
_SYNONYMS = {"scalar": ("other", "value"), "scalars": ("other", "value"), "weights": ("weight",)}


def _power_sum(tensor: Tensor, order: float, dtype: Any) -> Any:
    return tensor.to(dtype=dtype).abs().pow(order).sum()


def _norm(tensor: Tensor, order: float, dtype: Any) -> Any:
    return tensor.norm(order, dtype=dtype)


def _for_one_tensor(name: str) -> Callable[..., Any]:
    method = name.replace("maximum", "clamp_min").replace("minimum", "clamp_max")
    if name.startswith("addc"):
        return lambda tensor, first, second, value: getattr(tensor, method)(first, second, value=value)
    special: dict[str, Callable[..., Any]] = {"norm": _norm, "powsum": _power_sum}
    return special.get(name) or (lambda tensor, *args, **options: getattr(tensor, method)(*args, **options))


def _bound(title: str, parameters: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The value of each parameter. Those given by name are removed from `kwargs`."""
    for keyword in kwargs.keys() & _SYNONYMS.keys():
        kwargs.update({name: kwargs.pop(keyword) for name in _SYNONYMS[keyword] if name in parameters})
    rest = parameters[len(args) :]
    if len(args) > len(parameters) or not all(name in kwargs or name in _OPTIONAL for name in rest):
        raise TypeError(f"{title}() takes the arguments ({', '.join(parameters)})")
    return [*args, *(kwargs.pop(name, _OPTIONAL.get(name)) for name in rest)]


def _one_for_each(title: str, parameter: str, given: Any, count: int) -> Sequence[Any]:
    if isinstance(given, Tensor):
        rank = 1 if parameter == "value" else 0
        if given.ndim != rank:
            raise RuntimeError(f"{title}(): a tensor given as '{parameter}' must be {rank}-D, not {given.ndim}-D")
        given = given.unbind() if rank else given
    if not isinstance(given, list | tuple):
        return [given] * count
    if len(given) != count:
        raise RuntimeError(f"{title}(): the lists differ in length: {count} and {len(given)}")
    return given


def _define(name: str) -> Callable[..., Any]:
    title, each = f"_foreach_{name}", _for_one_tensor(name)
    parameters, options = ["self", *_PARAMETERS[name][0].split()], set(_PARAMETERS[name][1].split())

    def call(*args: Any, **kwargs: Any) -> Any:
        tensors, *others = _bound(title, parameters, args, kwargs)
        if not options.issuperset(kwargs):
            raise TypeError(f"{title}() got unexpected keyword arguments {sorted(kwargs.keys() - options)}")
        if name == "pow" and isinstance(tensors, int | float | complex):
            return tuple([tensors**exponent for exponent in others[0]])
        if not isinstance(tensors, list | tuple) or not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise TypeError(f"{title}(): 'self' takes tensors in a list or tuple")
        if not tensors:
            raise RuntimeError(f"{title}(): the list of tensors is empty")
        columns = [_one_for_each(title, *pair, len(tensors)) for pair in zip(parameters[1:], others, strict=True)]
        results = [each(*row, **kwargs) for row in zip(tensors, *columns, strict=True)]
        return tensors if name.endswith("_") else tuple(results)

    call.__name__ = call.__qualname__ = title
    return call


__all__ = [f"_foreach_{name}" for name in _PARAMETERS]
globals().update(zip(__all__, map(_define, _PARAMETERS), strict=True))
