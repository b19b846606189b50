"""PyTorch's functions for flattening, rebuilding and mapping trees. `Trees` does the walking."""

from __future__ import annotations

import dataclasses
import operator
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from clorch._core.support.tree_nodes import SUPPORTED_NODES, node_of
from clorch._core.support.trees import Trees

__all__ = [
    "TreeSpec",
    "arg_tree_leaves",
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
        return _specs.refilled(self, leaves)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """The parts of `tree` that lie where this structure has its leaves."""
        return [part for _, part in _specs.up_to(self, tree, TreeSpec._paired)]

    def _paired(self, tree: Any) -> Iterable[tuple[TreeSpec, Any]]:
        node = node_of(tree)
        if node is not None and {self.type.__name__, node.type.__name__} <= {"dict", "OrderedDict", "defaultdict"}:
            keys = self.context[1] if self.type.__name__ == "defaultdict" else self.context
            if set(keys) == set(tree):
                return zip(self.children_specs, [tree[key] for key in keys], strict=True)
        elif node is not None and node.type is self.type:
            children, context = node.flatten_fn(tree)
            if len(children) == self.num_children and context == self.context:
                return zip(self.children_specs, children, strict=True)
        raise ValueError(f"The structure {tree_structure(tree)} does not fit {self}")


_LEAF = TreeSpec(None, None, [])
# A spec is walked as the container that it stands for.
_PARTS = operator.attrgetter("children_specs", "context")
_specs = Trees(lambda spec: None if spec.is_leaf() else SUPPORTED_NODES[spec.type]._replace(flatten_fn=_PARTS))


def tree_is_leaf(tree: Any, is_leaf: IsLeaf = None) -> bool:
    return Trees(node_of, is_leaf).node_of(tree) is None


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    return tree_leaves(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    if not isinstance(treespec, TreeSpec):
        raise TypeError(f"tree_unflatten takes the leaves and then a TreeSpec, not a {type(treespec).__name__}")
    return treespec.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return Trees(node_of, is_leaf).leaves(tree)


def tree_iter(tree: Any, is_leaf: IsLeaf = None) -> Iterator[Any]:
    return iter(tree_leaves(tree, is_leaf))


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> TreeSpec:
    return Trees(node_of, is_leaf).folded(tree, lambda _: _LEAF, lambda node, *rest: TreeSpec(node.type, *rest))


def tree_leaves_with_path(tree: Any, is_leaf: IsLeaf = None) -> list[tuple[tuple[Any, ...], Any]]:
    node = Trees(node_of, is_leaf).node_of(tree)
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


def arg_tree_leaves(*args: Any, **kwargs: Any) -> list[Any]:
    return tree_leaves((args, kwargs))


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
