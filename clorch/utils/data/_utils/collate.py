"""Turns samples into tensors, and lists of samples into batches, keeping the containers around them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.formats import strided
from clorch._core.tensor.making import wrap
from clorch._operators.construction import as_tensor, tensor
from clorch._operators.joining import stack
from clorch._runtime.ir import dtypes
from clorch._runtime.memory.value import from_host

__all__ = ["collate", "default_collate", "default_collate_fn_map", "default_convert"]

_Rules = dict[Any, Callable[..., Any]]


def default_convert(data: Any) -> Any:
    """`data` with each numeric NumPy array and scalar in it turned into a tensor."""
    if isinstance(data, np.ndarray | np.generic):
        return data if data.dtype.kind in "SUO" else as_tensor(data)
    return _map_items(default_convert, data)


def pin_memory(data: Any) -> Any:
    """`data` with everything in it that has a `pin_memory` method replaced by what that returns."""
    return data.pin_memory() if hasattr(data, "pin_memory") else _map_items(pin_memory, data)


def _map_items(function: Callable[[Any], Any], data: Any) -> Any:
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: function(data[key]) for key in data})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _sequence_like(data, [function(item) for item in data])
    return data


def _mapping_like(model: Any, items: dict[Any, Any]) -> Any:
    try:
        if not isinstance(model, MutableMapping):
            return type(model)(items)
        result = copy.copy(model)  # A copy keeps whatever else the container carries.
        result.update(items)
        return result
    except TypeError:
        return items


def _sequence_like(model: Any, items: list[Any]) -> Any:
    if isinstance(model, tuple):
        kind: Any = type(model)
        return kind(*items) if hasattr(model, "_fields") else items
    try:
        if not isinstance(model, MutableSequence):
            return type(model)(items)
        result = copy.copy(model)
        for position, item in enumerate(items):
            result[position] = item
        return result
    except TypeError:
        return items


def default_collate(batch: Sequence[Any]) -> Any:
    """One sample's structure, with each field holding that field of all the samples."""
    return collate(batch, collate_fn_map=default_collate_fn_map)


def collate(batch: Sequence[Any], *, collate_fn_map: _Rules | None = None) -> Any:
    """Collate by the rule for the first sample's own type, or else by the first rule whose type it has."""
    first, rules = batch[0], collate_fn_map or {}
    rule = rules.get(type(first)) or next((rules[kind] for kind in rules if isinstance(first, kind)), None)
    if rule is not None:
        return rule(batch, collate_fn_map=collate_fn_map)
    if isinstance(first, Mapping):
        fields = {key: collate([sample[key] for sample in batch], collate_fn_map=collate_fn_map) for key in first}
        return _mapping_like(first, fields)
    if not isinstance(first, Sequence) or isinstance(first, str):
        raise _unsupported(type(first))
    lengths = sorted({len(sample) for sample in batch})
    if len(lengths) > 1:
        raise RuntimeError(
            "default_collate: the samples are sequences of different lengths, "
            f"{lengths}. Pad them, or pass a collate_fn"
        )
    return _sequence_like(first, [collate(field, collate_fn_map=collate_fn_map) for field in zip(*batch, strict=True)])


def _unsupported(found: Any) -> TypeError:
    return TypeError(
        f"default_collate cannot batch {found}. Return tensors, arrays, numbers or "
        "containers of them, or pass a collate_fn"
    )


def collate_tensor_fn(batch: Sequence[Any], *, collate_fn_map: _Rules | None = None) -> Any:
    if batch[0].layout is not strided:
        raise RuntimeError("default_collate does not batch sparse tensors. Pass a collate_fn")
    return stack(list(batch))


def collate_numpy_array_fn(batch: Sequence[Any], *, collate_fn_map: _Rules | None = None) -> Any:
    first = batch[0]
    if first.dtype.kind in "SUO":
        raise _unsupported(first.dtype)
    if all(type(each) is np.ndarray and each.shape == first.shape and each.dtype == first.dtype for each in batch):
        return wrap(from_host(np.stack(batch)))
    return collate([as_tensor(each) for each in batch], collate_fn_map=collate_fn_map)


def collate_float_fn(batch: Sequence[Any], *, collate_fn_map: _Rules | None = None) -> Any:
    return tensor(batch, dtype=dtypes.float64)


def collate_int_fn(batch: Sequence[Any], *, collate_fn_map: _Rules | None = None) -> Any:
    return tensor(batch)


def collate_str_fn(batch: Sequence[Any], *, collate_fn_map: _Rules | None = None) -> Any:
    return batch


collate_numpy_scalar_fn = collate_int_fn

default_collate_fn_map: _Rules = {
    Tensor: collate_tensor_fn,
    np.ndarray: collate_numpy_array_fn,
    (np.bool_, np.number, np.object_): collate_numpy_scalar_fn,
    float: collate_float_fn,
    int: collate_int_fn,
    str: collate_str_fn,
    bytes: collate_str_fn,
}


__getattr__ = missing_names(__name__)
