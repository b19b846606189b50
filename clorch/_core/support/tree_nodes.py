"""The types that are containers, and how each is taken apart and put together."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from clorch._core.tensor.size import Size
from clorch._runtime.system.naming import defining_module

__all__ = [
    "SUPPORTED_NODES",
    "Context",
    "GetAttrKey",
    "MappingKey",
    "NodeDef",
    "PyTree",
    "SequenceKey",
    "key_get",
    "keystr",
    "register_pytree_node",
]

Context = PyTree = Any
Flatten = Callable[[Any], tuple[list[Any], Any]]
Unflatten = Callable[[Iterable[Any], Any], Any]


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"

    def get(self, sequence: Sequence[Any]) -> Any:
        return sequence[self.idx]


@dataclasses.dataclass(frozen=True)
class MappingKey:
    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, mapping: Mapping[Any, Any]) -> Any:
        return mapping[self.key]


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, obj: Any) -> Any:
        return getattr(obj, self.name)


def keystr(kp: Iterable[Any]) -> str:
    return "".join(map(str, kp))


def key_get(obj: Any, kp: Iterable[Any]) -> Any:
    return functools.reduce(lambda parent, key: key.get(parent), kp, obj)


class NodeDef(NamedTuple):
    type: Any
    flatten_fn: Flatten
    unflatten_fn: Unflatten
    flatten_with_keys_fn: Flatten | None


SUPPORTED_NODES: dict[Any, NodeDef] = {}


def register_pytree_node(
    cls: Any,
    flatten_fn: Flatten,
    unflatten_fn: Unflatten,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: Callable[[Any], Any] | None = None,
    from_dumpable_context: Callable[[Any], Any] | None = None,
    flatten_with_keys_fn: Flatten | None = None,
) -> None:
    """Make exactly this type a container. The three arguments for `treespec_dumps` are idle, as clorch lacks it."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is a container already, and cannot be registered twice")
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)


def node_of(tree: Any) -> NodeDef | None:
    """None for a leaf."""
    kind = type(tree)
    if kind not in SUPPORTED_NODES and issubclass(kind, tuple):
        if hasattr(kind, "_fields"):
            return SUPPORTED_NODES[collections.namedtuple]
        if defining_module(kind) == "clorch.return_types":
            _register_sequence(kind, kind)
    return SUPPORTED_NODES.get(kind)


def _register(kind: Any, flatten: Flatten, unflatten: Unflatten, keys: Callable[[Any], Iterable[Any]]) -> None:
    def flatten_with_keys(tree: Any) -> tuple[list[Any], Any]:
        children, context = flatten(tree)
        return list(zip(keys(tree), children, strict=True)), context

    register_pytree_node(kind, flatten, unflatten, flatten_with_keys_fn=flatten_with_keys)


def _positions(sequence: Sequence[Any]) -> Iterable[SequenceKey]:
    return map(SequenceKey, range(len(sequence)))


def _register_sequence(kind: type, rebuilt: type) -> None:
    _register(kind, lambda sequence: (list(sequence), None), lambda children, _: rebuilt(children), _positions)


def _dict_flatten(d: Mapping[Any, Any]) -> tuple[list[Any], Any]:
    return list(d.values()), list(d.keys())


def _dict_flatten_with_keys(d: Mapping[Any, Any]) -> tuple[list[Any], Any]:
    return [(MappingKey(key), child) for key, child in d.items()], list(d.keys())


def _dict_unflatten(values: Iterable[Any], context: Any) -> dict[Any, Any]:
    return dict(zip(context, values, strict=True))


_register_sequence(tuple, tuple)
_register_sequence(list, list)
_register_sequence(Size, tuple)
register_pytree_node(dict, _dict_flatten, _dict_unflatten, flatten_with_keys_fn=_dict_flatten_with_keys)
register_pytree_node(
    collections.OrderedDict,
    _dict_flatten,
    lambda children, keys: collections.OrderedDict(_dict_unflatten(children, keys)),
    flatten_with_keys_fn=_dict_flatten_with_keys,
)
_register(
    collections.defaultdict,
    lambda mapping: (list(mapping.values()), [mapping.default_factory, list(mapping)]),
    lambda children, context: collections.defaultdict(context[0], _dict_unflatten(children, context[1])),
    lambda mapping: map(MappingKey, mapping),
)
_register(collections.deque, lambda queue: (list(queue), queue.maxlen), collections.deque, _positions)
_register(
    collections.namedtuple,
    lambda record: (list(record), type(record)),
    lambda children, kind: kind(*children),
    lambda record: map(GetAttrKey, record._fields),
)
