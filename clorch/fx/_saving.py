"""A graph as it is pickled: a version and a flat list of nodes. Changing either needs a new version."""

from __future__ import annotations

import dataclasses
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

from clorch.fx._names import at_path, public_path
from clorch.fx.node import Node, map_aggregate

VERSION = 1
# What generated code depends on. The rest of `meta` may hold anything, and is left out as in PyTorch.
CODE_META = ("is_wrapped", "is_keyword_only")


@dataclasses.dataclass(frozen=True)
class Reference:
    """An earlier node by its position, or a function by its path under `torch`, which outlasts a move of its file."""

    place: int | str


def require_readable(version: Any) -> None:
    if version != VERSION:
        raise pickle.UnpicklingError(
            f"The torch.fx graph has format {version!r}, and this clorch reads format {VERSION}. Upgrade clorch"
        )


def code_meta(node: Node) -> dict[str, Any]:
    return {key: node.meta[key] for key in CODE_META if key in node.meta}


def records(nodes: Iterable[Node]) -> Iterator[tuple[Any, ...]]:
    positions: dict[Node, int] = {}

    def stored(value: Any) -> Any:
        if isinstance(value, Node):
            if value not in positions:
                raise RuntimeError(f"The graph cannot be saved, since '{value}' is used before it is defined")
            return Reference(positions[value])
        path = public_path(value) if callable(value) else None
        return value if path is None else Reference(path)

    for node in nodes:
        call = map_aggregate((node.target, node.args, node.kwargs, node.type), stored)
        yield node.op, node.name, call, code_meta(node)
        positions[node] = len(positions)


def restore(graph: Any, saved: Iterable[tuple[Any, ...]]) -> None:
    nodes: list[Node] = []

    def found(value: Any) -> Any:
        if not isinstance(value, Reference):
            return value
        return nodes[value.place] if isinstance(value.place, int) else at_path(value.place)

    for op, name, call, meta in saved:
        target, args, kwargs, annotation = map_aggregate(call, found)
        nodes.append(graph.create_node(op, target, args, kwargs, name, annotation))
        nodes[-1].meta.update(meta)
