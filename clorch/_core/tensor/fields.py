"""What a tensor holds. `Tensor` derives from this, since ops could not add their methods to a compiled class."""

from __future__ import annotations

from typing import Any

from clorch._core.tensor.size import Size
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.record.threads import this_thread

FIELDS = (
    *("_storage", "_layout", "_counter", "_offset", "_requires_grad", "_node", "_output_index", "_own_grad"),
    *("_accumulator", "_backward_hooks", "_post_accumulate_grad_hooks", "_retains_grad"),
    *("_base", "_node_version", "_unwritable_because", "_history_is_lost", "_tangents"),
)


_new_tuple = tuple.__new__


class TensorBase:
    __slots__ = ()
    _layout: Any
    _own_grad: Any

    @property
    def shape(self) -> Size:
        layout = self._layout
        if layout.public_shape is None:
            layout.public_shape = _new_tuple(Size, layout.shape)
        return layout.public_shape

    @property
    def dtype(self) -> dtypes.dtype:
        return self._layout.dtype

    @property
    def device(self) -> devices.device:
        return self._layout.device

    @property
    def ndim(self) -> int:
        return self._layout.spec.ndim

    @property
    def _grad(self) -> Any:
        capture = this_thread().capture
        return self._own_grad if capture is None else capture.gradients.get(capture, self)

    @_grad.setter
    def _grad(self, grad: Any) -> None:
        capture = this_thread().capture
        if capture is None:
            self._own_grad = grad
        else:
            capture.gradients.set(capture, self, grad)


# Compiled, the class has the fields that `fields.pxd` declares.
IS_COMPILED = hasattr(TensorBase, "_storage")
