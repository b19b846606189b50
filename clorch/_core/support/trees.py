"""Walks over nested containers. JAX's own trees would sort a dict's keys, and PyTorch keeps their order."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from clorch._core.support.tree_nodes import NodeDef, node_of

T = TypeVar("T")


class Trees:
    """`node_of` says which objects are containers, unless `is_leaf` overrules it."""

    def __init__(self, node_of: Callable[[Any], NodeDef | None], is_leaf: Callable[[Any], bool] | None = None) -> None:
        self.node_of = node_of if is_leaf is None else lambda tree: None if is_leaf(tree) else node_of(tree)

    def folded(self, tree: Any, of_leaf: Callable[[Any], T], of_node: Callable[[NodeDef, Any, Any], T]) -> T:
        """`of_node` gets a container's definition, its context and its folded children."""
        node = self.node_of(tree)
        if node is None:
            return of_leaf(tree)
        children, context = node.flatten_fn(tree)
        return of_node(node, context, [self.folded(child, of_leaf, of_node) for child in children])

    def leaves(self, tree: Any) -> list[Any]:
        found: list[Any] = []
        self.folded(tree, found.append, lambda node, context, children: None)
        return found

    def mapped(self, function: Callable[[Any], Any], tree: Any) -> Any:
        return self.folded(tree, function, lambda node, context, children: node.unflatten_fn(children, context))

    def mapped_where(self, kind: type, function: Callable[[Any], Any], tree: Any) -> Any:
        """Map the leaves of one kind. A container that holds none is not copied."""
        if not any(isinstance(leaf, kind) for leaf in self.leaves(tree)):
            return tree
        if (node := self.node_of(tree)) is None:
            return function(tree)
        children, context = node.flatten_fn(tree)
        return node.unflatten_fn([self.mapped_where(kind, function, child) for child in children], context)

    def refilled(self, tree: Any, new_leaves: Iterable[Any]) -> Any:
        remaining = iter(new_leaves)
        return self.mapped(lambda leaf: next(remaining), tree)

    def up_to(self, prefix: Any, tree: Any, paired: Callable[[Any, Any], Iterable[Any]]) -> list[tuple[Any, Any]]:
        """Each leaf of `prefix` with the part of `tree` in its place. `paired` matches two containers' children."""
        if self.node_of(prefix) is None:
            return [(prefix, tree)]
        return [found for ours, theirs in paired(prefix, tree) for found in self.up_to(ours, theirs, paired)]

    def spread(self, prefix: Any, tree: Any) -> list[Any]:
        """For each leaf of `tree`, the leaf of `prefix` at or above it. ValueError if the two do not fit."""
        return [leaf for leaf, part in self.up_to(prefix, tree, self._paired) for _ in self.leaves(part)]

    def _paired(self, prefix: Any, tree: Any) -> Iterable[tuple[Any, Any]]:
        ours, theirs = self.node_of(prefix), self.node_of(tree)
        if theirs and isinstance(prefix, dict) and isinstance(tree, dict):
            if prefix.keys() == tree.keys():
                return [(prefix[key], tree[key]) for key in tree]
        elif ours and theirs and (ours is theirs or all(isinstance(each, tuple | list) for each in (prefix, tree))):
            parts, children = ours.flatten_fn(prefix)[0], theirs.flatten_fn(tree)[0]
            if len(parts) == len(children):
                return zip(parts, children, strict=True)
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
