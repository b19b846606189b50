"""Private names of `torch.utils._pytree`."""

from __future__ import annotations

from typing import Any

from clorch._core.support.tree_nodes import node_of
from clorch.utils._pytree import TreeSpec


class _OfLeaves(type):
    def __instancecheck__(cls, spec: Any) -> bool:
        return isinstance(spec, TreeSpec) and spec.is_leaf()


class LeafSpec(metaclass=_OfLeaves):
    def __new__(cls) -> Any:
        return TreeSpec(None, None, [])


def _get_node_type(tree: Any) -> Any:
    node = node_of(tree)
    return type(tree) if node is None else node.type
