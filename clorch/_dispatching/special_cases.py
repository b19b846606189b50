"""The functions whose calls are not simply the operator of the same name. NotImplemented leaves one to that."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.dispatch.define import entry_of
from clorch._core.tensor.base import Tensor
from clorch._dispatching import decompositions, subscripts
from clorch._dispatching.decompositions import rehearsed
from clorch._dispatching.modes import no_dispatch
from clorch._dispatching.namespaces import aten
from clorch._dispatching.wrappers import dispatches
from clorch._operators import construction
from clorch._operators.algebra.contractions import _contract
from clorch._operators.neural.dropout import dropped
from clorch._runtime.ir import dtypes
from clorch.nn import functional as F

Function = Callable[..., Any]


def _method(name: str) -> Function:
    member = getattr(Tensor, name)
    return member.fget if isinstance(member, property) else member  # type: ignore[return-value]


def _plainly(function: Function, *args: Any, **kwargs: Any) -> Any:
    entry: Any = entry_of(function)
    with no_dispatch():
        return entry.plainly(args, kwargs)


def _as_number(function: Function, self: Tensor) -> Any:
    if self.numel() != 1:
        return _plainly(function, self)
    number = aten._local_scalar_dense.default(self)
    with no_dispatch():
        return function(construction.tensor(number, dtype=self.dtype, device="cpu"))


def _repr(self: Tensor, **options: Any) -> Any:
    if not dispatches(self) or self._storage.value.source is None:
        return _plainly(_method("__repr__"), self, **options)
    parts = self.__tensor_flatten__()[0] if hasattr(self, "__tensor_flatten__") else ()
    shown = [f"{name}={getattr(self, name)!r}" for name in parts] or [f"size={tuple(self.shape)}, dtype={self.dtype}"]
    return f"{type(self).__name__}({', '.join(shown)})"


def _deepcopy(self: Tensor, memo: dict[int, Any]) -> Any:
    if not dispatches(self) or not self.is_leaf:
        return _plainly(_method("__deepcopy__"), self, memo)
    twin = memo[id(self)] = self.detach().clone()
    if type(twin) is not type(self):
        raise RuntimeError(f"To be copied, a {type(self).__name__} must give one from clone(), or define __deepcopy__")
    twin.requires_grad_(self.requires_grad).grad = copy.deepcopy(self.grad, memo)
    vars(twin).update(copy.deepcopy(vars(self), memo))
    return twin


def _lifted(function: Function, *args: Any, **kwargs: Any) -> Any:
    given = args[0] if args else kwargs.get("data")
    requires_grad = kwargs.pop("requires_grad", False)
    if isinstance(given, Tensor):
        converted = given.detach() if function is construction.tensor else given
        options = dict(zip(("dtype", "device"), args[1:], strict=False)) | kwargs
        made = converted.to(options.get("device"), options.get("dtype"), copy=function is construction.tensor)
    else:
        made = aten.lift_fresh.default(_plainly(function, *args, **kwargs))
    return made.requires_grad_() if requires_grad else made


def _converted(method: Function, self: Tensor, *args: Any, memory_format: Any = None, **kwargs: Any) -> Any:
    """`float()`, `cuda()` and their like. An empty tensor shows where they lead."""
    with no_dispatch():
        example = method(construction.tensor([], dtype=self.dtype, device=self.device), *args, **kwargs)
    if not isinstance(example, Tensor):
        return example
    return self.to(example.device, example.dtype, memory_format=memory_format)


def _reflected(name: str, self: Tensor, other: Any) -> Any:
    return getattr(aten, name)(self, other) if isinstance(other, int | float | complex) else NotImplemented


def _embedding(
    input: Any,
    weight: Any,
    padding_idx: Any = None,
    max_norm: Any = None,
    norm_type: float = 2.0,
    *flags: bool,
    **named: bool,
) -> Any:
    if max_norm is not None:
        aten.embedding_renorm_.default(weight.detach(), input.contiguous(), max_norm, norm_type)
    rehearsed(F.embedding, input, weight, padding_idx)
    return aten.embedding.default(
        weight, input, -1 if padding_idx is None else padding_idx % len(weight), *flags, **named
    )


def _batch_norm(
    input: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    rehearsed(F.batch_norm, input, running_mean, running_var, weight, bias, training, momentum, eps)
    return aten.batch_norm.default(input, weight, bias, running_mean, running_var, training, momentum, eps, False)


def _interpolate(
    input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", *rest: Any, **options: Any
) -> Any:
    shape = rehearsed(F.interpolate, input, size, scale_factor, mode, *rest, **options).shape[2:]
    options |= zip(("align_corners", "recompute_scale_factor", "antialias"), rest, strict=False)
    if options.get("antialias") or not hasattr(aten, name := f"upsample_{mode}{len(shape)}d"):
        return NotImplemented
    scales = () if scale_factor is None or options.get("recompute_scale_factor") else scale_factor
    scales = scales if isinstance(scales, tuple | list) else [scales] * len(shape)
    aligned = [] if mode == "nearest" else [bool(options.get("align_corners"))]
    return getattr(aten, name).default(input, shape, *aligned, *scales)


def _contracted(
    left: Tensor, right: Tensor, of_left: Sequence[int], of_right: Sequence[int], labels: Sequence[int]
) -> Any:
    """A step of `einsum` or `tensordot`, as one `bmm`."""
    sizes = dict(zip((*of_left, *of_right), (*left.shape, *right.shape), strict=True))
    batch = [label for label in labels if label in of_left and label in of_right]
    rows, columns = ([label for label in labels if label not in other] for other in (of_right, of_left))
    summed = [label for label in of_left if label not in labels]

    def stacked(tensor: Tensor, own: Sequence[int], *groups: list[int]) -> Any:
        ordered = tensor.permute([own.index(label) for group in groups for label in group])
        return ordered.reshape([math.prod(sizes[label] for label in group) for group in groups])

    product = stacked(left, of_left, batch, rows, summed).bmm(stacked(right, of_right, batch, summed, columns))
    order = [*batch, *rows, *columns]
    return product.view([sizes[label] for label in order]).permute([order.index(label) for label in labels])


_CONVERSIONS = "bfloat16 bool byte cdouble cfloat char cpu cuda double float half int long short type"

TRANSLATIONS: dict[Function, Function] = {
    F.batch_norm: _batch_norm,
    F.embedding: _embedding,
    F.interpolate: _interpolate,
    _contract: _contracted,
    dropped: lambda input, keep, scale: input * (keep.to(dtypes.widened(input.dtype)) * scale).to(input.dtype),
    construction.as_tensor: functools.partial(_lifted, construction.as_tensor),
    construction.tensor: functools.partial(_lifted, construction.tensor),
    _method("H"): lambda self: aten.matrix_H.default(self),
    _method("T"): lambda self: aten.numpy_T.default(self),
    _method("__deepcopy__"): _deepcopy,
    _method("__getitem__"): subscripts.read,
    _method("__iter__"): lambda self: iter(self.unbind()) if self.ndim else NotImplemented,
    _method("__radd__"): functools.partial(_reflected, "add"),
    _method("__repr__"): _repr,
    _method("__rmul__"): functools.partial(_reflected, "mul"),
    _method("__rsub__"): functools.partial(_reflected, "rsub"),
    _method("imag"): lambda self: aten.imag.default(self),
    _method("mH"): lambda self: aten.mH.default(self),
    _method("mT"): lambda self: aten.mT.default(self),
    _method("polygamma"): lambda self, n: aten.polygamma.default(n, self),
    _method("real"): lambda self: aten.real.default(self),
    _method("to"): decompositions.to,
    _method("where"): lambda self, condition, other: aten.where(condition, self, other),
    _method("__setitem__"): subscripts.write,
}
for _name in ("__bool__", "__complex__", "__float__", "__index__", "__int__"):
    TRANSLATIONS[_method(_name)] = functools.partial(_as_number, _method(_name))
for _name in _CONVERSIONS.split():
    TRANSLATIONS[_method(_name)] = functools.partial(_converted, _method(_name))
