"""Flattening, rebuilding and mapping trees."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from clorch._core.support.tree_nodes import SUPPORTED_NODES, NodeDef, node_of

__all__ = [
    "TreeSpec",
    "tree_all",
    "tree_all_only",
    "tree_any",
    "tree_any_only",
    "tree_flatten",
    "tree_flatten_with_path",
    "tree_is_leaf",
    "tree_iter",
    "tree_leaves",
    "tree_leaves_with_path",
    "tree_map",
    "tree_map_",
    "tree_map_only",
    "tree_map_only_",
    "tree_map_with_path",
    "tree_structure",
    "tree_unflatten",
]

Function = Callable[..., Any]
IsLeaf = Callable[[Any], bool] | None


@dataclasses.dataclass
class TreeSpec:
    """A tree without its leaves. A leaf's `type` is None."""

    type: Any
    context: Any
    children_specs: list[TreeSpec]

    def __post_init__(self) -> None:
        self.num_children = len(self.children_specs)
        self.num_leaves: int = 1 if self.is_leaf() else sum(child.num_leaves for child in self.children_specs)
        self.num_nodes: int = 1 + sum(child.num_nodes for child in self.children_specs)

    def __repr__(self) -> str:
        return "*" if self.is_leaf() else f"TreeSpec({self.type.__name__}, {self.context}, {self.children_specs})"

    def is_leaf(self) -> bool:
        return self.type is None

    def children(self) -> list[TreeSpec]:
        return list(self.children_specs)

    def child(self, index: int) -> TreeSpec:
        return self.children_specs[index]

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(f"{self} has room for {self.num_leaves} leaves, not {len(leaves)}")
        return self._filled(iter(leaves))

    def _filled(self, leaves: Iterator[Any]) -> Any:
        if self.is_leaf():
            return next(leaves)
        children = [child._filled(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """The parts of `tree` that lie where this structure has its leaves."""
        if self.is_leaf():
            return [tree]
        pairs = zip(self.children_specs, self._matching_children(tree), strict=True)
        return [part for spec, child in pairs for part in spec.flatten_up_to(child)]

    def _matching_children(self, tree: Any) -> list[Any]:
        node = node_of(tree)
        if node is not None and {self.type.__name__, node.type.__name__} <= {"dict", "OrderedDict", "defaultdict"}:
            keys = self.context[1] if self.type.__name__ == "defaultdict" else self.context
            if set(keys) == set(tree):
                return [tree[key] for key in keys]
        elif node is not None and node.type is self.type:
            children, context = node.flatten_fn(tree)
            if len(children) == self.num_children and context == self.context:
                return children
        raise ValueError(f"The structure {tree_structure(tree)} does not fit {self}")


def _container(tree: Any, is_leaf: IsLeaf) -> NodeDef | None:
    return None if is_leaf is not None and is_leaf(tree) else node_of(tree)


def tree_is_leaf(tree: Any, is_leaf: IsLeaf = None) -> bool:
    return _container(tree, is_leaf) is None


def _structure(tree: Any, is_leaf: IsLeaf, leaves: list[Any]) -> TreeSpec:
    node = _container(tree, is_leaf)
    if node is None:
        leaves.append(tree)
        return TreeSpec(None, None, [])
    children, context = node.flatten_fn(tree)
    return TreeSpec(node.type, context, [_structure(child, is_leaf, leaves) for child in children])


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    leaves: list[Any] = []
    return leaves, _structure(tree, is_leaf, leaves)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    if not isinstance(treespec, TreeSpec):
        raise TypeError(f"tree_unflatten takes the leaves and then a TreeSpec, not a {type(treespec).__name__}")
    return treespec.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_iter(tree: Any, is_leaf: IsLeaf = None) -> Iterator[Any]:
    return iter(tree_leaves(tree, is_leaf))


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def tree_leaves_with_path(tree: Any, is_leaf: IsLeaf = None) -> list[tuple[tuple[Any, ...], Any]]:
    node = _container(tree, is_leaf)
    if node is None:
        return [((), tree)]
    if node.flatten_with_keys_fn is None:
        raise ValueError(f"Paths into {node.type} have no keys. Register it with a flatten_with_keys_fn")
    children, _ = node.flatten_with_keys_fn(tree)
    return [((key, *path), leaf) for key, child in children for path, leaf in tree_leaves_with_path(child, is_leaf)]


def tree_flatten_with_path(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map(func: Function, tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    leaves, structure = tree_flatten(tree, is_leaf)
    return structure.unflatten(map(func, leaves, *map(structure.flatten_up_to, rests)))


def tree_map_(func: Function, tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    """Call `func` for its effects, and return `tree`."""
    leaves, structure = tree_flatten(tree, is_leaf)
    for arguments in zip(leaves, *map(structure.flatten_up_to, rests), strict=True):
        func(*arguments)
    return tree


def tree_map_with_path(func: Function, tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    paths = (path for path, _ in tree_leaves_with_path(tree, is_leaf))
    return tree_map(lambda *leaves: func(next(paths), *leaves), tree, *rests, is_leaf=is_leaf)


def _only(selection: Any, func: Function) -> Function:
    is_types = isinstance(selection, type | tuple | types.UnionType)
    if not is_types and not callable(selection):
        raise TypeError(f"Leaves are chosen by a type, a tuple of types or a predicate, not by {selection!r}")
    return lambda leaf: func(leaf) if (isinstance(leaf, selection) if is_types else selection(leaf)) else leaf


def tree_map_only(type_or_types_or_pred: Any, /, func: Function, tree: Any, is_leaf: IsLeaf = None) -> Any:
    return tree_map(_only(type_or_types_or_pred, func), tree, is_leaf=is_leaf)


def tree_map_only_(type_or_types_or_pred: Any, /, func: Function, tree: Any, is_leaf: IsLeaf = None) -> Any:
    return tree_map_(_only(type_or_types_or_pred, func), tree, is_leaf=is_leaf)


def tree_all(pred: Function, tree: Any, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, tree_leaves(tree, is_leaf)))


def tree_any(pred: Function, tree: Any, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, tree_leaves(tree, is_leaf)))


def tree_all_only(type_or_types: Any, /, pred: Function, tree: Any, is_leaf: IsLeaf = None) -> bool:
    return all(pred(leaf) for leaf in tree_leaves(tree, is_leaf) if isinstance(leaf, type_or_types))


def tree_any_only(type_or_types: Any, /, pred: Function, tree: Any, is_leaf: IsLeaf = None) -> bool:
    return any(pred(leaf) for leaf in tree_leaves(tree, is_leaf) if isinstance(leaf, type_or_types))
