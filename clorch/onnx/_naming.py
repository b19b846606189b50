"""The names of a model's inputs and outputs, and the `dynamic_axes` that refer to them."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch.utils import _pytree

DynamicAxes = Mapping[str, Mapping[int, str] | Sequence[int]]


def default_names(name: str, value: Any) -> Iterator[str]:
    """One for each tensor in an argument."""
    if isinstance(value, Tensor):
        yield name
    elif isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from default_names(f"{name}_{key}", item)
    else:
        leaves = [leaf for leaf in _pytree.tree_leaves(value) if isinstance(leaf, Tensor)]
        yield from default_names(name, leaves)


def chosen_names(parameter: str, given: Sequence[str] | None, defaults: Sequence[str]) -> list[str]:
    if isinstance(given, str) or not all(isinstance(name, str) and name for name in given or ()):
        raise TypeError(f"{parameter} must be a list of names, not {given!r}")
    if len(given := list(given or ())) > len(defaults):
        raise RuntimeError(f"{parameter} has {len(given)} names, but the model has only {len(defaults)} such tensors")
    return [*given, *defaults[len(given) :]]


def require_distinct(names: Sequence[str]) -> None:
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise ValueError(f"Each input and output needs a name of its own, but several are called {repeated[0]!r}")


def axis_labels(dynamic_axes: DynamicAxes, name: str, ndim: int) -> dict[int, str]:
    axes = dynamic_axes.get(name) or {}
    labels = axes if isinstance(axes, Mapping) else {axis: f"{name}_dim_{axis}" for axis in axes}
    for axis, label in labels.items():
        if axis not in range(-ndim, ndim) or not isinstance(label, str):
            raise ValueError(f"dynamic_axes gives {axes!r} for {name!r}, which has {ndim} dimensions to name")
    return {axis % ndim: label for axis, label in labels.items()}


def as_dynamic_shapes(dynamic_axes: DynamicAxes, names: Sequence[str], arguments: list[Any]) -> Any:
    """Scripts give one label to sizes that differ. Those get a symbol each."""
    leaves, structure = _pytree.tree_flatten(arguments)
    remaining, examples = iter(names), dict[str, int]()

    def wanted(tensor: Tensor) -> dict[int, str]:
        labels = axis_labels(dynamic_axes, next(remaining), tensor.ndim)
        for axis, label in labels.items():
            if examples.setdefault(label, tensor.shape[axis]) != tensor.shape[axis]:
                labels[axis] = f"{label}_{tensor.shape[axis]}"
        return labels

    return _pytree.tree_unflatten([wanted(leaf) if isinstance(leaf, Tensor) else None for leaf in leaves], structure)
