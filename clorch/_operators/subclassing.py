"""Tensor subclasses: ops on one return it, unless its `__torch_function__` says otherwise."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from clorch._core.dispatch import overriding
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached, with_class
from clorch._core.tensor.views import make_view
from clorch._operators.construction import legacy_tensor


def __new__(cls: type[Tensor], *args: Any, **kwargs: Any) -> Tensor:
    return with_class(legacy_tensor(None, *args, **kwargs), cls)


def as_subclass(self: Tensor, cls: type[Tensor]) -> Tensor:
    if not (isinstance(cls, type) and issubclass(cls, Tensor)):
        raise TypeError(f"cls={cls!r} does not derive from Tensor")
    view = make_view(self, self._layout, self._offset, "AliasBackward0", lambda grad: grad)
    return with_class(view, cls)


def _make_subclass(cls: type[Tensor], data: Tensor, require_grad: bool = False, **dispatched: Any) -> Any:
    if any(dispatched.values()):
        raise NotImplementedError(
            f"A tensor's sizes, strides, device and layout are fixed, so {min(dispatched)} is refused"
        )
    with overriding.without_subclasses():
        return detached(data, cls).requires_grad_(require_grad)


def _converted(result: Any, cls: type[Tensor]) -> Any:
    if isinstance(result, Tensor):
        return result if isinstance(result, cls) else as_subclass(result, cls)
    if isinstance(result, tuple | list) and any(isinstance(item, Tensor | tuple | list) for item in result):
        return type(result)(_converted(item, cls) for item in result)
    if isinstance(result, Iterator):
        return (_converted(item, cls) for item in result)
    return result


def __torch_function__(
    cls: type[Tensor],
    func: Callable[..., Any],
    types: Sequence[type],
    args: Sequence[Any] = (),
    kwargs: dict[str, Any] | None = None,
) -> Any:
    if not all(issubclass(cls, other) for other in types):
        return NotImplemented
    with overriding.without_subclasses():
        result = func(*args, **(kwargs or {}))
    return result if func.__name__ in ("grad", "__reduce_ex__") else _converted(result, cls)


for _name, _member in {
    "__new__": staticmethod(__new__),
    "as_subclass": as_subclass,
    "_make_subclass": staticmethod(_make_subclass),
    "__torch_function__": classmethod(__torch_function__),
}.items():
    setattr(Tensor, _name, _member)
