"""`ix`: indexing by NumPy's rules, which allow negative steps."""

from __future__ import annotations

import operator
from typing import Any

from clorch._core.tensor.subscripts import dims_taken
from clorch._operators.indexing import as_index
from clorch._operators.toolkit import INTEGRAL, Tensor, composite, dtypes

__all__ = ["ix"]


@composite()
def ix(x: Tensor, *indexers: Any) -> Tensor:
    """What `x[indexers]` is in NumPy. A lone tuple is the whole key, so `ix(x, np.s_[::-1, 0])` works too.

    The result is a view if the key has only ints, None, `...` and slices with positive steps.
    """
    key = indexers[0] if len(indexers) == 1 and isinstance(indexers[0], tuple) else indexers
    items = [_as_in_numpy(item) for item in key]
    if sum(item is ... for item in items) > 1:
        raise IndexError("This index holds more than one ellipsis ('...')")
    unnamed = x.ndim - sum(map(dims_taken, items))
    if unnamed < 0:
        raise IndexError(f"too many indices for a {x.ndim}D tensor")
    # Slicing comes first, so that only the elements that are kept get reversed.
    slices, flipped, dim = [slice(None)] * x.ndim, [], 0
    for item in items:
        if isinstance(item, slice):
            slices[dim], backwards = _ascending(item, x.size(dim))
            flipped += [dim] * backwards
        dim += unnamed if item is ... else dims_taken(item)
    part = x[tuple(slices)].flip(flipped) if flipped else x[tuple(slices)]
    result = part[tuple(slice(None) if isinstance(item, slice) else item for item in items)]
    return _with_numpy_order(result, items, unnamed)


def _as_in_numpy(item: Any) -> Any:
    if isinstance(item, slice):
        return item
    index = as_index(item, masks=(dtypes.bool,))
    return index.long() if isinstance(index, Tensor) and index.dtype._category == INTEGRAL else index


def _ascending(given: slice, size: int) -> tuple[slice, bool]:
    """A slice of the same elements with a positive step, and whether their order must be reversed."""
    positions = range(size)[given]
    if not positions:
        return slice(0), False
    backwards = given.step is not None and operator.index(given.step) < 0
    first, last = sorted((positions[0], positions[-1]))
    return slice(first, last + 1, abs(positions.step)), backwards


def _with_numpy_order(result: Tensor, items: list[Any], unnamed: int) -> Any:
    """Index tensors that lie apart put their dimensions first. NumPy also counts ints as such, and `...` as a gap."""
    tensors = [place for place, item in enumerate(items) if isinstance(item, Tensor)]
    advanced = [place for place, item in enumerate(items) if isinstance(item, Tensor | int)]
    if not tensors or advanced[-1] - advanced[0] + 1 == len(advanced):
        return result
    kept = [unnamed if item is ... else int(item is None or isinstance(item, slice)) for item in items]
    if any(kept[tensors[0] : tensors[-1]]):
        return result
    start = sum(kept[: tensors[0]])
    count = max(1 if items[place].dtype is dtypes.bool else items[place].ndim for place in tensors)
    return result.movedim(tuple(range(start, start + count)), tuple(range(count)))
