"""The operators that PyTorch offers under no other name, and those of `library.custom_op`."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from clorch._core.support.missing import missing_names
from clorch._operators.neural.resampling import _upsample_bilinear2d_aa
from clorch._operators.neural.unpooling import max_pool2d_with_indices_backward
from clorch._operators.quantizing import _scaled_mm
from clorch._operators.slicing import sliced
from clorch._operators.softmax import _safe_softmax, _softmax_backward_data
from clorch.nn._dense_exports import native_dropout_backward
from clorch.nn._norm_exports import _batch_norm_with_update

__all__ = ["aten"]


class _Operator:
    """An operator that is called either directly or through the name of an overload, as in `aten.slice.Tensor`."""

    def __init__(self, function: Callable[..., Any], *overloads: str) -> None:
        self._function = function
        vars(self).update(dict.fromkeys(overloads, function))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def _namespace(name: str) -> types.ModuleType:
    namespace = types.ModuleType(f"{__name__}.{name}")
    vars(namespace)["__getattr__"] = missing_names(namespace.__name__)
    return namespace


_custom: dict[str, types.ModuleType] = {}


def _publish(qualified: str, function: Callable[..., Any]) -> None:
    namespace, name = qualified.split("::")
    if namespace == "aten":
        raise RuntimeError("The namespace aten is PyTorch's. Choose one of your own")
    setattr(_custom.setdefault(namespace, _namespace(namespace)), name, _Operator(function, "default"))


def __getattr__(name: str) -> Any:
    return _custom[name] if name in _custom else missing_names(__name__)(name)


aten = _namespace("aten")
vars(aten).update(
    _batch_norm_with_update=_Operator(_batch_norm_with_update, "default"),
    _safe_softmax=_Operator(_safe_softmax, "default"),
    _scaled_mm=_Operator(_scaled_mm, "default"),
    _softmax_backward_data=_Operator(_softmax_backward_data, "default"),
    native_dropout_backward=_Operator(native_dropout_backward, "default"),
    alias=_Operator(lambda self: self[...], "default"),
    _upsample_bilinear2d_aa=_Operator(_upsample_bilinear2d_aa, "default", "vec"),
    max_pool2d_with_indices_backward=_Operator(max_pool2d_with_indices_backward, "default"),
    slice=_Operator(sliced, "Tensor"),
)
