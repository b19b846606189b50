"""Nested tuples, lists and dicts. JAX's own trees would sort a dict's keys, and PyTorch keeps their order."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from typing import Any


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict | tuple | list):
        return [leaf for child in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(child)]
    return [tree]


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict | tuple | list):
        return _with_children(tree, lambda child: mapped(function, child))
    return function(tree)


def mapped_where(kind: type, function: Callable[[Any], Any], tree: Any) -> Any:
    """Map the leaves of one kind. A container that holds none is not copied."""
    if not any(isinstance(leaf, kind) for leaf in leaves(tree)):
        return tree
    if not isinstance(tree, dict | tuple | list):
        return function(tree)
    return _with_children(tree, lambda child: mapped_where(kind, function, child))


def _with_children(tree: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(tree, dict):
        items = {key: function(child) for key, child in tree.items()}
        if isinstance(tree, collections.defaultdict):
            return type(tree)(tree.default_factory, items)
        return type(tree)(items)
    children = [function(child) for child in tree]
    return type(tree)(*children) if hasattr(tree, "_fields") else type(tree)(children)


def refilled(tree: Any, new_leaves: Iterable[Any]) -> Any:
    remaining = iter(new_leaves)
    return mapped(lambda leaf: next(remaining), tree)


def spread(prefix: Any, tree: Any) -> list[Any]:
    """For each leaf of `tree`, the leaf of `prefix` that lies at or above it. ValueError if the two do not fit."""
    if not isinstance(prefix, dict | tuple | list):
        return [prefix] * len(leaves(tree))
    if isinstance(prefix, dict) and isinstance(tree, dict) and prefix.keys() == tree.keys():
        return [leaf for key in tree for leaf in spread(prefix[key], tree[key])]
    if isinstance(prefix, tuple | list) and isinstance(tree, tuple | list) and len(prefix) == len(tree):
        return [leaf for pair in zip(prefix, tree, strict=True) for leaf in spread(*pair)]
    raise ValueError(f"the structure {_outline(prefix)} is not compatible with {_outline(tree)}")


def _outline(tree: Any) -> str:
    return str(mapped(lambda leaf: ..., tree)).replace("Ellipsis", "*")
