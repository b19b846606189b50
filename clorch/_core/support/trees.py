"""Walks over nested containers. JAX's own trees would sort a dict's keys, and PyTorch keeps their order."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from typing import Any

from clorch._core.support.tree_nodes import NodeDef, node_of


class Trees:
    """`node_of` says which objects are containers."""

    def __init__(self, node_of: Callable[[Any], NodeDef | None]) -> None:
        self.node_of = node_of

    def leaves(self, tree: Any) -> list[Any]:
        node = self.node_of(tree)
        return [tree] if node is None else [leaf for child in node.flatten_fn(tree)[0] for leaf in self.leaves(child)]

    def mapped(self, function: Callable[[Any], Any], tree: Any) -> Any:
        return self._rebuilt(tree, function, lambda child: self.mapped(function, child))

    def mapped_where(self, kind: type, function: Callable[[Any], Any], tree: Any) -> Any:
        """Map the leaves of one kind. A container that holds none is not copied."""
        if not any(isinstance(leaf, kind) for leaf in self.leaves(tree)):
            return tree
        return self._rebuilt(tree, function, lambda child: self.mapped_where(kind, function, child))

    def _rebuilt(self, tree: Any, of_leaf: Callable[[Any], Any], of_child: Callable[[Any], Any]) -> Any:
        node = self.node_of(tree)
        if node is None:
            return of_leaf(tree)
        children, context = node.flatten_fn(tree)
        return node.unflatten_fn([*map(of_child, children)], context)

    def refilled(self, tree: Any, new_leaves: Iterable[Any]) -> Any:
        remaining = iter(new_leaves)
        return self.mapped(lambda leaf: next(remaining), tree)

    def spread(self, prefix: Any, tree: Any) -> list[Any]:
        """For each leaf of `tree`, the leaf of `prefix` at or above it. ValueError if the two do not fit."""
        ours, theirs = self.node_of(prefix), self.node_of(tree)
        if ours is None:
            return [prefix] * len(self.leaves(tree))
        if theirs is not None and isinstance(prefix, dict) and isinstance(tree, dict):
            if prefix.keys() == tree.keys():
                return [leaf for key in tree for leaf in self.spread(prefix[key], tree[key])]
        elif theirs is not None and (ours is theirs or all(isinstance(each, tuple | list) for each in (prefix, tree))):
            parts, children = ours.flatten_fn(prefix)[0], theirs.flatten_fn(tree)[0]
            if len(parts) == len(children):
                return [leaf for pair in zip(parts, children, strict=True) for leaf in self.spread(*pair)]
        raise ValueError(f"the structure {self._outline(prefix)} is not compatible with {self._outline(tree)}")

    def _outline(self, tree: Any) -> str:
        return str(self.mapped(lambda leaf: ..., tree)).replace("Ellipsis", "*")


def _like_mapping(children: Iterable[Any], original: Any) -> Any:
    factory = [original.default_factory] if isinstance(original, collections.defaultdict) else []
    return type(original)(*factory, dict(zip(original, children, strict=True)))


def _like_sequence(children: Iterable[Any], original: Any) -> Any:
    return type(original)(*children) if hasattr(original, "_fields") else type(original)(children)


_MAPPING = NodeDef(dict, lambda mapping: (list(mapping.values()), mapping), _like_mapping, None)
_SEQUENCE = NodeDef(list, lambda sequence: (list(sequence), sequence), _like_sequence, None)


def _builtin_node(tree: Any) -> NodeDef | None:
    return _MAPPING if isinstance(tree, dict) else _SEQUENCE if isinstance(tree, tuple | list) else None


# Tuples, lists, dicts and their subclasses. An object that a call may change, such as a cache, is never copied.
trees = Trees(_builtin_node)
# As `torch.func` sees them: also the types that are registered with `torch.utils._pytree`.
pytrees = Trees(lambda tree: node_of(tree) or _builtin_node(tree))
