"""`tensor[key]` and `tensor[key] = value`, as operators."""

from __future__ import annotations

import sys
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.subscripts import dims_taken
from clorch._dispatching.decompositions import rehearsed
from clorch._dispatching.namespaces import aten
from clorch._operators.construction import tensor
from clorch._operators.indexing import _items as key_items


def _selected(self: Tensor, key: Any) -> tuple[Any, list[Tensor | None]]:
    """The view that the key's ints, slices and Nones select, and an index or None for its leading dimensions."""
    items = key_items(key)
    plain = [[slice(None)] * dims_taken(item) if isinstance(item, Tensor) else [item] for item in items]
    rehearsed(Tensor.__getitem__, self, tuple(each for group in plain for each in group))
    view, dim, indexed, unnamed = self, 0, 0, self.ndim - sum(map(dims_taken, items))
    indices: list[Tensor | None] = []
    for item in items:
        if item is ...:
            dim, unnamed = dim + unnamed, 0
        elif type(item) is int:
            view = aten.select.int(view, dim, item)
        elif item is None:
            view, dim = view.unsqueeze(dim), dim + 1
        elif type(item) is slice:
            if item != slice(None) or len(items) == 1:
                end = sys.maxsize if item.stop is None else item.stop
                view = aten.slice.Tensor(view, dim, item.start or 0, end, item.step or 1)
            dim += 1
        else:
            view, item = (view, item) if dims_taken(item) else (view.unsqueeze(dim), item.unsqueeze(0))
            indices += [None] * (dim - indexed) + [item]
            indexed = dim = dim + dims_taken(item)
    return view, indices


def read(self: Tensor, key: Any) -> Any:
    view, indices = _selected(self, key)
    if indices:
        return aten.index.Tensor(view, indices)
    return aten.alias.default(self) if view is self else view


def write(self: Tensor, key: Any, value: Any) -> None:
    if key is False:
        return
    if not isinstance(value, Tensor):
        rehearsed(Tensor.__setitem__, self, ..., value)
        value = tensor(value, dtype=self.dtype, device="cpu")
    view, indices = _selected(self, key)
    while value.ndim > (0 if indices else view.ndim) and value.size(0) == 1:
        value = value[0]
    if indices:
        aten.index_put_.default(view, indices, value if value.ndim else value.to(self.dtype))
    elif value.ndim or not view.ndim:
        view.copy_(value)
    else:
        view.fill_(value)
