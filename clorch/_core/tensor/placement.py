"""Where a view lies in its base, for gradients and tangents that no view op's own rule gives."""

from __future__ import annotations

from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.layout import Layout


class Placement:
    """Where a view and the tensor that it was taken from lie in their storage."""

    def __init__(self, base: Layout, base_offset: int, view: Layout, view_offset: int) -> None:
        self.base, self.base_offset, self.view, self.view_offset = base, base_offset, view, view_offset

    @classmethod
    def of(cls, base: Tensor, view: Tensor) -> Placement:
        return cls(base._layout, base._offset, view._layout, view._offset)

    def _zeros(self, like: Tensor, at_least: int = 0) -> Tensor:
        """Room for both, in an even number of elements, since the view may pair them into complex numbers."""
        ends = [at_least, self.base_offset + self.base.span]
        ends.append(-(-(self.view_offset + self.view.span) * self.view.dtype.itemsize // self.base.dtype.itemsize))
        zeros: Tensor = like.new_zeros(max(ends) + max(ends) % 2, dtype=self.base.dtype)
        return zeros

    def _base_in(self, flat: Tensor) -> Any:
        return flat.as_strided(self.base.shape, self.base.strides, self.base_offset)

    def _view_in(self, flat: Tensor) -> Any:
        return flat.as_strided(self.view.shape, self.view.strides, self.view_offset)

    def buffers(self, like: Tensor, at_least: int = 0) -> tuple[Tensor, Tensor]:
        """Zeros laid out as the base is, in a storage of `at_least` elements, and the view of them."""
        flat = self._zeros(like, at_least)
        view = self._view_in(flat if self.view.dtype is flat.dtype else flat.view(self.view.dtype))
        return _flipped_as(self.base, self._base_in(flat)), _flipped_as(self.view, view)

    def scatter(self, grad: Tensor) -> Tensor:
        """The base's gradient, from the view's."""
        if not _may_overlap(self.view) and not _may_overlap(self.base):
            base, view = self.buffers(grad)
            view.copy_(grad)
            return base
        flat = self._zeros(grad)
        positions = flat.new_ones(flat.shape, dtype=dtypes.int64).cumsum(0) - 1
        totals = flat.index_put((self._view_in(positions),), _flipped_as(self.view, grad), accumulate=True)
        # Elements of the base that share a place share its gradient.
        sharers = flat.index_put((self._base_in(positions),), flat.new_ones(()), accumulate=True)
        return _flipped_as(self.base, self._base_in(totals) / self._base_in(sharers))


def _flipped_as(layout: Layout, tensor: Tensor) -> Tensor:
    return (tensor.conj() if tensor.is_complex() else tensor._neg_view()) if layout.flipped else tensor


def _may_overlap(layout: Layout) -> bool:
    reach = 0
    for dim in reversed(layout.order):
        if layout.shape[dim] > 1:
            if layout.strides[dim] <= reach:
                return True
            reach += (layout.shape[dim] - 1) * layout.strides[dim]
    return False
