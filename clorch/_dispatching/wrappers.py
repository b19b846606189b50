"""Tensor subclasses that define `__torch_dispatch__`. The rest of the package loads when one is first used."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.dispatch import apply, overriding
from clorch._core.tensor import checks, formats
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import hollow
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.layout import layout_of, spec_of


def disabled(func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
    """Tensor's own `__torch_dispatch__`, which carries out the operator on the tensors' own elements."""
    from clorch._dispatching.modes import no_dispatch

    with no_dispatch():
        return func(*args, **(kwargs or {}))


def _take_over(entry: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from clorch._dispatching.translation import dispatched

    return dispatched(entry, args, kwargs)


def _pull_back(node: Any, grads: Sequence[Any], wanted: tuple[bool, ...]) -> Any:
    from clorch._dispatching.fallbacks import tape_pullback

    return tape_pullback(node, grads, wanted)


def dispatches(item: Any) -> bool:
    return isinstance(item, Tensor) and item._take_over is _take_over


def notice(cls: Any) -> None:
    """A class may get its handler after it is defined, so this also runs when an instance is made."""
    if cls.__torch_dispatch__ is disabled:
        cls._take_over = None if cls._take_over is _take_over else cls._take_over
        return
    cls._take_over = staticmethod(_take_over)
    # The inherited one would turn every result into the subclass, behind the handler's back.
    if getattr(cls.__torch_function__, "__func__", None) is vars(Tensor)["__torch_function__"].__func__:
        cls.__torch_function__ = staticmethod(overriding.disabled)


def __init_subclass__(cls: Any, **options: Any) -> None:
    super(Tensor, cls).__init_subclass__(**options)
    if cls.__torch_dispatch__ is not disabled or cls._take_over is _take_over:
        notice(cls)


def _make_wrapper_subclass(
    cls: Any,
    size: Sequence[int],
    strides: Sequence[int] | None = None,
    storage_offset: int | None = None,
    memory_format: formats.memory_format | None = None,
    dtype: dtypes.dtype | None = None,
    layout: formats.layout | None = formats.strided,
    device: devices.DeviceLike | None = None,
    pin_memory: bool | None = False,
    requires_grad: bool = False,
    dispatch_sizes_strides_policy: str | None = None,
    dispatch_device: bool = False,
    dispatch_layout: bool = False,
    _extra_dispatch_keys: Any = None,
    storage_size: int | None = None,
) -> Any:
    """An instance of `cls` that has a shape, a dtype and a device, and no elements of its own."""
    if not (isinstance(cls, type) and issubclass(cls, Tensor)):
        raise TypeError(f"cls={cls!r} does not derive from Tensor")
    if cls.__torch_dispatch__ is disabled:  # type: ignore[attr-defined]
        raise TypeError(f"{cls.__name__} must define __torch_dispatch__, since a wrapper has no elements to compute on")
    if dispatch_sizes_strides_policy or dispatch_device or dispatch_layout or _extra_dispatch_keys:
        raise NotImplementedError("A wrapper's sizes, strides, device and layout are fixed, and cannot be dispatched")
    if layout not in (None, formats.strided):
        raise NotImplementedError(f"A wrapper's layout is strided, and cannot be {layout}")
    notice(cls)
    spec = spec_of(checks.new_shape([size]), dtype or dtypes.default, devices.resolve(device))
    dense = formats.in_format(spec, memory_format or formats.contiguous_format)
    reason = f"A {cls.__name__} has no elements of its own, and this use of it cannot go through __torch_dispatch__"
    wrapper = hollow(cls, dense if strides is None else layout_of(spec, tuple(strides)), reason, storage_offset or 0)
    wrapper._requires_grad = bool(requires_grad) and (spec.dtype.is_floating_point or spec.dtype.is_complex)
    if requires_grad and not wrapper._requires_grad:
        raise RuntimeError(f"A {spec.dtype} tensor cannot require grad: that takes a floating point or complex dtype")
    return wrapper


for _name, _member in {
    "__torch_dispatch__": staticmethod(disabled),
    "__init_subclass__": classmethod(__init_subclass__),
    "_make_wrapper_subclass": staticmethod(_make_wrapper_subclass),
}.items():
    setattr(Tensor, _name, _member)
apply.dispatched_pullback = _pull_back
