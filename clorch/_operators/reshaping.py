"""Views that rearrange every element: reshaping, transposing and expanding."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from clorch._core.dispatch.define import by_layout
from clorch._core.tape.graph import edge_of
from clorch._core.tensor.mutation import require_writable
from clorch._core.tensor.placement import Placement
from clorch._core.tensor.views import View, ViewOfCopy, make_view
from clorch._core.transforms import tangents
from clorch._operators.arguments import given_once, require_tensors
from clorch._operators.toolkit import METHOD, Tensor, alias, checks, composite, dtypes, method, tensor_property
from clorch._runtime.ir.layout import Layout, Shape, layout_of, packed_strides, spec_of
from clorch._runtime.record.threads import this_thread

__all__ = [
    "as_strided",
    "as_strided_",
    "broadcast_to",
    "flatten",
    "moveaxis",
    "movedim",
    "permute",
    "ravel",
    "reshape",
    "squeeze",
    "swapaxes",
    "swapdims",
    "t",
    "transpose",
    "unflatten",
    "unsqueeze",
]

remembered = functools.lru_cache(1 << 12)


def _inferred(shape: Shape, count: int) -> Shape:
    """`shape` with its -1 worked out."""
    if any(size < -1 for size in shape):
        raise RuntimeError(f"invalid shape dimension {min(shape)} in {list(shape)}")
    if shape.count(-1) > 1:
        raise RuntimeError("A shape can hold -1 only once")
    known = math.prod(size for size in shape if size != -1)
    if -1 in shape and known == 0 and count == 0:
        raise RuntimeError(f"The -1 in shape {list(shape)} is ambiguous: any size fits a tensor with no elements")
    if (known == 0 or count % known) if -1 in shape else known != count:
        raise RuntimeError(f"shape '{list(shape)}' is invalid for a tensor of {count} elements")
    return tuple(count // known if size == -1 else size for size in shape)


def _reshaped(layout: Layout, requested: Shape) -> Layout | None:
    """The layout of a view with a new shape, or None if the strides allow none."""
    shape = _inferred(requested, layout.spec.size)
    if layout.spec.size == 0 or not layout.shape:
        return layout if shape == layout.shape else layout.restrided(shape, packed_strides(shape))
    # Split the old dimensions into runs that are contiguous among themselves. New dimensions must fill each exactly.
    runs: list[list[int]] = []
    for size, step in zip(reversed(layout.shape), reversed(layout.strides), strict=True):
        if runs and (size == 1 or step == runs[-1][0] * runs[-1][1]):
            runs[-1][0] *= size
        else:
            runs.append([size, step])
    strides: list[int] = []
    remaining = list(shape)
    for size, step in runs:
        filled = 1
        while remaining and (filled < size or remaining[-1] == 1):
            strides.append(filled * step)
            filled *= remaining.pop()
        if filled != size:
            return None
    return layout.restrided(shape, strides[::-1])


def _as_reshape(input: Tensor, layout: Layout, node: str, kind: type[View] = View) -> View:
    shape = input._layout.shape
    return kind(layout, node, lambda grad: reshape(grad, shape))


def _reshape(input: Tensor, shape: Shape) -> View:
    layout = _reshaped(input._layout, shape)
    if layout is not None:
        return _as_reshape(input, layout, "ViewBackward0")
    packed = layout_of(input._layout.spec)
    return _as_reshape(input, _reshaped(packed, shape) or packed, "UnsafeViewBackward0", ViewOfCopy)


@by_layout(METHOD)
def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Any:
    return _reshape(input, checks.sizes(given_once(sizes, shape, "shape"), "shape"))


@method
def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    require_tensors("reshape_as", other=other)
    return reshape(self, other._layout.shape)


@by_layout(METHOD)
def view(self: Tensor, *sizes: Any, size: Sequence[int] | None = None, dtype: dtypes.dtype | None = None) -> Any:
    if dtype is not None or (sizes and isinstance(sizes[0], dtypes.dtype)):
        if size is not None or len(sizes) + (dtype is not None) > 1:
            raise TypeError("view() takes either a shape or one dtype")
        return _reinterpreted(self, dtype or sizes[0])
    layout = _reshaped(self._layout, checks.sizes(given_once(sizes, size, "size")))
    if layout is None:
        raise RuntimeError(
            "view size is not compatible: this tensor's strides cannot express the new shape without a "
            "copy. Use reshape(), or call contiguous() first."
        )
    return _as_reshape(self, layout, "ViewBackward0")


@method
def view_as(self: Tensor, other: Tensor) -> Tensor:
    require_tensors("view_as", other=other)
    return view(self, other._layout.shape)


def _reinterpreted(input: Tensor, dtype: dtypes.dtype) -> Tensor:
    if input._layout.flipped:
        raise RuntimeError("A conjugate or negative view has no view of another dtype. Call resolve_conj() first")
    old, new = input.itemsize, dtype.itemsize
    shape, strides, offset = input._layout.shape, input._layout.strides, input._offset
    if old != new:
        counts = (*shape[-1:], *strides[:-1], offset)
        if not shape or strides[-1] != 1 or any(count * old % new for count in counts):
            raise RuntimeError(
                f"cannot view {input.dtype} as {dtype}: the last dimension must have stride 1, and its size, the other "
                f"strides and the offset must each span whole {dtype} elements"
            )
        shape = (*shape[:-1], shape[-1] * old // new)
        strides, offset = (*(step * old // new for step in strides[:-1]), 1), offset * old // new
    result = input.detach()
    result._layout, result._offset = layout_of(spec_of(shape, dtype, input.device), strides), offset
    reinterpreted: Tensor = result
    return reinterpreted


@by_layout(METHOD)
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Any:
    shape = input._layout.shape
    start, end = checks.wrap_dim(start_dim, len(shape)), checks.wrap_dim(end_dim, len(shape))
    if start > end:
        raise RuntimeError("flatten(): start_dim lies after end_dim")
    if start == end and shape:
        return input
    return _reshape(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


@composite(METHOD)
def ravel(input: Tensor) -> Tensor:
    return view(input.contiguous(), -1)


@composite(METHOD)
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    shape = input._layout.shape
    if not sizes:
        raise RuntimeError("unflatten: give at least one size")
    parts = _inferred(checks.sizes((sizes,)), input.size(dim))
    dim = checks.wrap_dim(dim, len(shape))
    return view(input, (*shape[:dim], *parts, *shape[dim + 1 :]))


def _with_dims(layout: Layout, dims: Sequence[int]) -> Layout:
    return layout.restrided([layout.shape[dim] for dim in dims], [layout.strides[dim] for dim in dims])


@by_layout(METHOD)
def squeeze(input: Tensor, *dims: Any, dim: Any = None) -> Any:
    layout = input._layout
    is_selective = bool(dims) or dim is not None
    given = checks.sizes(given_once(dims, dim, "dim")) if is_selective else tuple(range(input.ndim))
    named = checks.wrap_dims(given, input.ndim)
    kept = tuple(index for index, size in enumerate(layout.shape) if size != 1 or index not in named)
    return _as_reshape(input, _with_dims(layout, kept), "SqueezeBackward1" if is_selective else "SqueezeBackward0")


@remembered
def with_new_dim(layout: Layout, dim: int) -> Layout:
    shape, strides = layout.shape, layout.strides
    step = shape[dim] * strides[dim] if dim < len(shape) else 1
    return layout.restrided((*shape[:dim], 1, *shape[dim:]), (*strides[:dim], step, *strides[dim:]))


@by_layout(METHOD)
def unsqueeze(input: Tensor, dim: int) -> Any:
    return _as_reshape(input, with_new_dim(input._layout, checks.wrap_dim(dim, input.ndim + 1)), "UnsqueezeBackward0")


def laid_out(result: Tensor, order: Sequence[int]) -> Tensor:
    """An op's fresh result, with its dimensions lying in memory in `order`. That moves no data."""
    for level in tangents.each_level():
        if (tangent := tangents.tangent_of(result, level)) is not None:
            tangents.table_of(result)[level] = laid_out(tangent.clone(), order)
    layout = result._layout
    result._layout = result._storage.layout = layout_of(layout.spec, packed_strides(layout.shape, order))
    return result


def _permute(input: Tensor, dims: Shape) -> View:
    inverse = tuple(sorted(range(len(dims)), key=dims.__getitem__))
    return View(_with_dims(input._layout, dims), "PermuteBackward0", lambda grad: permute(grad, inverse))


@by_layout(METHOD)
def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Any:
    given = checks.sizes(given_once(order, dims, "dims"), "dims")
    if len(given) != input.ndim:
        raise RuntimeError(f"permute: the tensor has {input.ndim} dimensions, but the ordering has {len(given)}")
    return _permute(input, checks.wrap_dims(given, input.ndim))


@by_layout(METHOD)
def transpose(input: Tensor, dim0: int, dim1: int) -> Any:
    dims = list(range(input.ndim))
    first, second = checks.wrap_dim(dim0, len(dims)), checks.wrap_dim(dim1, len(dims))
    if dims:
        dims[first], dims[second] = second, first
    return View(_with_dims(input._layout, dims), "TransposeBackward0", lambda grad: transpose(grad, first, second))


@composite(METHOD)
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    swapped: Tensor = transpose(input, axis0, axis1)
    return swapped


@by_layout(METHOD)
def t(input: Tensor) -> Any:
    if input.ndim > 2:
        raise RuntimeError(f"t(): the input is {input.ndim}D, and at most 2D is allowed. Use transpose() or mT")
    return View(_with_dims(input._layout, range(input.ndim)[::-1]), "TBackward0", t)


@by_layout(METHOD)
def movedim(input: Tensor, source: Any, destination: Any) -> Any:
    sources, destinations = checks.wrap_dims(source, input.ndim), checks.wrap_dims(destination, input.ndim)
    if len(sources) != len(destinations):
        raise RuntimeError(f"movedim: source {source} and destination {destination} differ in length")
    placed = dict(zip(destinations, sources, strict=True))
    others = (dim for dim in range(input.ndim) if dim not in sources)
    order = tuple(placed[dim] if dim in placed else next(others) for dim in range(input.ndim))
    return _permute(input, order)


@tensor_property()
def T(self: Tensor) -> Tensor:
    return permute(self, tuple(reversed(range(self.ndim))))


@tensor_property()
def mT(self: Tensor) -> Any:
    if self.ndim == 1:
        raise RuntimeError("mT: a 1D tensor is neither a matrix nor a batch of them.")
    return transpose(self, -2 if self.ndim else 0, -1)


def _expanded(layout: Layout, sizes: Shape) -> Layout:
    lead = len(sizes) - layout.spec.ndim
    if lead < 0:
        raise RuntimeError(f"expand: {len(sizes)} sizes are too few for a {layout.spec.ndim}D tensor")
    shape, strides = list(sizes), [0] * len(sizes)
    for dim in reversed(range(len(sizes))):
        if dim >= lead:
            size, step = layout.shape[dim - lead], layout.strides[dim - lead]
        else:
            size, step = 1, shape[dim + 1] * strides[dim + 1] if layout.shape else 0
        if sizes[dim] == size or (sizes[dim] == -1 and dim >= lead):
            shape[dim], strides[dim] = size, step
        elif size != 1 or sizes[dim] < 0:
            raise RuntimeError(
                f"Cannot expand shape {list(layout.shape)} to {list(sizes)}: dimension {dim} has size "
                f"{size}, and only a size of 1 can become {sizes[dim]}"
            )
    return layout.restrided(shape, strides)


@by_layout(METHOD)
def expand(self: Tensor, *sizes: Any, size: Sequence[int] | None = None, implicit: bool = False) -> Any:
    shape, layout = self._layout.shape, _expanded(self._layout, checks.sizes(given_once(sizes, size, "size")))
    return View(layout, "ExpandBackward0", lambda grad: grad.sum_to_size(shape))


@method
def expand_as(self: Tensor, other: Tensor) -> Tensor:
    require_tensors("expand_as", other=other)
    return expand(self, other._layout.shape)


@composite(METHOD)
def broadcast_to(input: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    return expand(input, *sizes, size=size)


@composite(METHOD)
def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    shape, strides = checks.new_shape((size,)), checks.sizes((stride,), "stride")
    offset = input._offset if storage_offset is None else checks.integer(storage_offset, "storage_offset")
    if len(shape) != len(strides):
        raise RuntimeError("as_strided: give one stride for each size")
    if offset < 0 or any(step < 0 for step in strides):
        raise RuntimeError(f"as_strided: strides {list(strides)} and offset {offset} must not be negative")
    layout, available = input._layout.restrided(shape, strides), input._storage.layout.spec.nbytes
    if layout.span and (offset + layout.span) * input.itemsize > available:
        raise RuntimeError(
            f"A view with sizes {list(shape)}, strides {list(strides)} and offset {offset} is "
            f"out of bounds: its storage holds {available} bytes"
        )
    placement = Placement(input._layout, input._offset, layout.with_flip(input._layout.flipped), offset)
    return make_view(input, layout, offset, "AsStridedBackward0", placement.scatter)


def _add_in_place_form(function: Any) -> None:
    """The form of a view op that changes the tensor's own window."""

    def restride(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if (self._counter is None and not this_thread().inference) or (this_thread().grad and edge_of(self)):
            require_writable(self, True)
        changed = function(self, *args, **kwargs)
        self._layout, self._offset = changed._layout, changed._offset
        if changed._node is not None:
            self._node, self._output_index = changed._node, 0
        if self._counter is not None:
            self._counter[0] += 1
        return self

    restride.__name__ = restride.__qualname__ = function.__name__ + "_"
    method(restride)


for _function in (squeeze, unsqueeze, transpose, swapaxes, t, as_strided):
    _add_in_place_form(_function)

as_strided_ = Tensor.as_strided_  # type: ignore[attr-defined]
swapdims = alias(transpose, "swapdims")
moveaxis = alias(movedim, "moveaxis")
