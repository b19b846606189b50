"""`tensor[key]` and `tensor[key] = value`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.dispatch.define import subscript
from clorch._core.dispatch.destinations import Form
from clorch._core.tensor.making import on_host, value_of, wrap
from clorch._core.tensor.mutation import is_best_written_on_host, overwrite_on_host
from clorch._core.tensor.subscripts import MASKS, selected
from clorch._operators.arguments import require_tensors
from clorch._operators.construction import tensor
from clorch._operators.factories import require_representable
from clorch._operators.reshaping import laid_out, remembered
from clorch._operators.shapes import broadcast_shape, fits
from clorch._operators.toolkit import (
    INPLACE,
    METHOD,
    Array,
    Raw,
    Tensor,
    add_at,
    bounds,
    checks,
    composite,
    dtypes,
    formats,
    in_place,
    input_bounds,
    method,
    op,
    set_at,
    xp,
)
from clorch._runtime.ir.arrays import add_in_place, with_numpy
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.layout import Layout, Shape, Spec
from clorch._runtime.ir.limit import Limit, within
from clorch._runtime.memory.value import from_host, levels_of
from clorch._runtime.observe import callsite

__all__ = ["index_put", "index_put_"]


def _items(key: Any) -> list[Any]:
    """The key's entries, each an int, a slice, None, `...` or a tensor."""
    if isinstance(key, list) and len(key) < 32 and any(_makes_list_a_tuple(item) for item in key):
        callsite.warn("A list that holds slices or sequences indexes as a tuple, which is deprecated. Use a tuple")
        key = tuple(key)
    return [
        item if type(item) in (int, slice) else as_index(item) for item in (key if isinstance(key, tuple) else (key,))
    ]


def _makes_list_a_tuple(item: Any) -> bool:
    return item is None or item is ... or isinstance(item, slice | list | tuple | Tensor | np.ndarray)


def _is_sequence(item: Any) -> bool:
    """Lists and arrays, and whatever acts like one, such as a pandas Series."""
    return (
        not isinstance(item, Tensor | str | bytes | dict) and hasattr(item, "__len__") and hasattr(item, "__getitem__")
    )


def as_index(item: Any, masks: Sequence[dtypes.dtype] = MASKS) -> Any:
    if item is None or item is ...:
        return item
    if isinstance(item, bool | np.bool_) or _is_sequence(item):
        item = tensor(item, device=CPU)
        if item.numel() == 0 and item.is_floating_point():
            item = item.long()
    if not isinstance(item, Tensor):
        try:
            return operator.index(item)
        except TypeError:
            raise IndexError(
                f"Cannot index a tensor with a {type(item).__name__}. Use an int, a slice, "
                "`...`, None, or an integer or bool tensor"
            ) from None
    if item.dtype._category > dtypes.INTEGRAL:
        raise IndexError(f"An index tensor must be int64, int32, uint8 or bool, not {item.dtype}")
    # Under vmap a single number is another for each example, so it stays a tensor.
    return item if item.ndim or item.dtype in masks or levels_of(value_of(item)) else int(item)


def _by_dimension(input: Tensor, indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    """The indices on the input's device, with each mask turned into one index for each of its dimensions."""
    expanded: list[Tensor | None] = []
    for index in indices:
        if index is not None and index.dtype in MASKS:
            if index.dtype is dtypes.uint8:
                callsite.warn("A uint8 index is taken for a mask, which is deprecated. Use a bool tensor")
            _require_mask_fits(index, input, len(expanded))
            expanded += [wrap(from_host(np.array(found, np.int64))) for found in np.nonzero(on_host(index))]
        elif index is not None and index.dtype not in (dtypes.int64, dtypes.int32):
            raise IndexError(f"An index tensor must be int64, int32, uint8 or bool, not {index.dtype}")
        else:
            expanded.append(index)
    if len(expanded) > input.ndim:
        raise IndexError(f"too many indices ({len(expanded)}) for a {input.ndim}D tensor")
    return [index.to(input.device) if index is not None and index.device is CPU else index for index in expanded]


def _require_mask_fits(mask: Tensor, input: Tensor, dim: int) -> None:
    if mask.shape != input.shape[dim : dim + mask.ndim]:
        raise IndexError(
            f"A mask of shape {list(mask.shape)} does not fit a tensor of shape {list(input.shape)} at dimension {dim}"
        )


def index_limit(size: int, dim: int, *, lowest: int, error: type[Exception] = IndexError) -> Limit:
    return within(lowest, size - 1, error, f"index {{}} is out of bounds: dimension {dim} has size {size}")


def _limits(input_spec: Spec) -> dict[str, list[Limit]]:
    return {"indices": [index_limit(size, dim, lowest=-size) for dim, size in enumerate(input_spec.shape)]}


def _key(shape: Sequence[int], indices: Sequence[Array | None]) -> tuple[Any, ...]:
    shapes = [index.shape for index in indices if index is not None]
    try:
        chosen = checks.broadcast(*shapes)
    except RuntimeError:
        listed = ", ".join(str(list(each)) for each in shapes)
        raise IndexError(f"shape mismatch: the index tensors have shapes {listed}, which do not broadcast") from None
    if 0 not in chosen and any(index is not None and size == 0 for index, size in zip(indices, shape, strict=False)):
        raise IndexError("An indexed dimension is empty, so every index is out of bounds")
    # The remainder wraps negative indices, and keeps bad ones harmless until the check reports them.
    return tuple(slice(None) if index is None else index % size for index, size in zip(indices, shape, strict=False))


def _index_gradient(grad: Array, input_spec: Spec, indices: Sequence[Array | None]) -> Array:
    return add_at(xp.zeros(input_spec.shape, grad.dtype), _key(input_spec.shape, indices), grad)


def _selected_shape(input_spec: Spec, indices_spec: Sequence[Spec | None]) -> Shape | None:
    shape, dims = input_spec.shape, []
    chosen: Shape | None = ()
    for dim, index in enumerate(indices_spec):
        if index is not None and chosen is not None:
            chosen = broadcast_shape(index.shape, chosen)
            dims.append(dim)
    if chosen is None or not dims or not input_spec.size:
        return None
    if dims[-1] - dims[0] < len(dims):
        return shape[: dims[0]] + chosen + shape[dims[-1] + 1 :]
    return chosen + tuple([size for dim, size in enumerate(shape) if dim not in dims])


@op(portable=True, gradient=_index_gradient, limits=_limits, bounds=input_bounds, shape=_selected_shape)
def _index(input: Array, indices: Sequence[Raw | None]) -> Array:
    return input[_key(input.shape, indices)]


def _key_for(input: Array, indices: Sequence[Array | None], values: Array) -> tuple[Any, ...]:
    key = _key(input.shape, indices)
    chosen = xp.broadcast_to(False, input.shape)[key].shape
    if values.ndim > len(chosen) or any(
        s not in (1, n) for s, n in zip(values.shape[::-1], chosen[::-1], strict=False)
    ):
        raise RuntimeError(
            f"shape mismatch: the index selects shape {list(chosen)}, and values of shape "
            f"{list(values.shape)} do not broadcast to it"
        )
    return key


def _kept_gradient(grad: Array, indices: Sequence[Array | None], accumulate: bool) -> Array:
    return grad if accumulate else set_at(grad, _key(grad.shape, indices), 0)


def _put_shape(input_spec: Spec, indices_spec: Sequence[Spec | None], values_spec: Spec) -> Shape | None:
    chosen = _selected_shape(input_spec, indices_spec)
    return input_spec.shape if chosen is not None and fits(values_spec, chosen) else None


def _put(input: Array, indices: Sequence[Array | None], values: Array, accumulate: bool) -> None:
    key = _key(input.shape, indices)
    if accumulate:
        add_in_place(input, key, values)
    else:
        input[key] = values


@op(
    portable=True,
    overwrite=_put,
    gradient={"input": _kept_gradient, "values": lambda grad, indices: grad[_key(grad.shape, indices)]},
    limits=_limits,
    bounds=lambda input, values, accumulate: bounds.UNKNOWN if accumulate else input | values,
    strides=formats.like_input,
    shape=_put_shape,
)
def _index_put(input: Array, indices: Sequence[Raw | None], values: Array, accumulate: bool) -> Array:
    key = _key_for(input, indices, values)
    if accumulate and input.dtype == bool:
        return add_at(input.astype(np.int32), key, values.astype(np.int32)) > 0
    return (add_at if accumulate else set_at)(input, key, values)


@composite(METHOD | INPLACE | Form.SEPARATE_TARGET)
def index_put(input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Any:
    require_tensors("index_put", values=values)
    if not isinstance(indices, tuple | list) or not all(isinstance(index, Tensor | None) for index in indices):
        raise TypeError("index_put(): pass the indices as tensors in a tuple or list")
    if values.dtype is not input.dtype:
        raise RuntimeError(
            f"index_put: cannot write {values.dtype} values into a {input.dtype} tensor. Convert them with .to()"
        )
    return _index_put(input, _by_dimension(input, indices), values, accumulate)


index_put_ = in_place(index_put, Form.SEPARATE_TARGET)


def _put_on_host(target: Tensor, indices: Sequence[Tensor | None], values: Tensor) -> None:
    arrays, update = [index if index is None else np.array(on_host(index)) for index in indices], on_host(values).copy()
    for limit, array in zip(_limits(target._layout.spec)["indices"], arrays, strict=False):
        if array is not None:
            limit(array)
    key = with_numpy(_key_for, target._layout.spec, arrays, update)
    overwrite_on_host(target, key, update)


@remembered
def _selection_order(input: Layout, indices: Sequence[Layout | None]) -> Shape | None:
    """How the dimensions of `input[indices]` lie in memory, or None for their own order."""
    present = [index for index in indices if index is not None]
    if input.contiguous and all(index.contiguous for index in present):
        return None
    indexed = [dim for dim, index in enumerate(indices) if index is not None]
    others = [dim for dim in range(input.spec.ndim) if dim not in indexed]
    split = indexed[0] if indexed[-1] - indexed[0] < len(indexed) else 0
    before, after = others[:split], others[split:]
    chosen = checks.broadcast(*(index.shape for index in present))
    # The result follows the input, to which the selected dimensions are new, and then the indices.
    source = input.restrided(
        [*(input.shape[dim] for dim in before), *chosen, *(input.shape[dim] for dim in after)],
        [*(input.strides[dim] for dim in before), *[0] * len(chosen), *(input.strides[dim] for dim in after)],
    )
    aligned = [index.restrided(index.shape + (1,) * len(after), index.strides + (0,) * len(after)) for index in present]
    return formats.elementwise(source.spec, [source, *aligned]).order


@subscript
def __getitem__(self: Tensor, key: Any) -> Any:
    indices: list[Tensor | None] = []
    view = selected(self, _items(key), indices)
    if not indices:
        return view
    indices = _by_dimension(view, indices)
    result = _index(view, indices)
    layouts = tuple([None if index is None else index._layout for index in indices])
    order = _selection_order(view._layout, layouts)
    return result if order is None else laid_out(result, order)


@method
def __setitem__(self: Tensor, key: Any, value: Any) -> None:
    if key is False:
        return
    indices: list[Tensor | None] = []
    view = selected(self, _items(key), indices)
    if not isinstance(value, Tensor):
        if not isinstance(value, int | float | complex | np.generic):
            raise TypeError(f"can't assign a {type(value).__name__} to a tensor. Convert it with torch.tensor")
        value = require_representable(value, self.dtype)
        if not indices:
            view.fill_(value)
            return
        value = tensor(value, dtype=self.dtype, device=CPU)
    while value.ndim > (view.ndim if not indices else 0) and value.shape[0] == 1:
        value = value[0]
    if not indices:
        # PyTorch sees no overlap in a value that it has to broadcast.
        view.copy_(value.clone() if value._storage is view._storage and value.shape != view.shape else value)
    elif value.ndim == 0 and (mask := _only_mask(view, indices)) is not None:
        view.masked_fill_(mask, value)  # Its shape does not depend on the data, so nothing need be read.
    else:
        value = value.to(self.dtype) if value.ndim == 0 else value
        present = [index for index in indices if index is not None]
        is_plain = value.dtype is self.dtype and value._storage is not view._storage and not view._layout.is_expanded
        if is_plain and is_best_written_on_host(view, [value, *present]):
            _put_on_host(view, _by_dimension(view, indices), value)
        else:
            view.index_put_(indices, value)


@method
def __delitem__(self: Tensor, key: Any) -> None:
    raise TypeError("Elements cannot be deleted from a tensor. Select those to keep")


def _only_mask(input: Tensor, indices: Sequence[Tensor | None]) -> Any:
    """If the indices are one mask: that mask, shaped to broadcast against `input`."""
    mask, dim = indices[-1], len(indices) - 1
    if mask is None or mask.dtype is not dtypes.bool or any(index is not None for index in indices[:-1]):
        return None
    _require_mask_fits(mask, input, dim)
    return mask.to(input.device).reshape(*mask.shape, *[1] * (input.ndim - dim - mask.ndim))
