"""The form of a call or of a result, as JSON. Rebuilding one imports nothing."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from clorch._core.support.tree_nodes import SUPPORTED_NODES
from clorch._core.tensor.base import Tensor
from clorch.utils._pytree import TreeSpec

Form = dict[str, Any]

_KEYS = (str, int)


def form_of(structure: TreeSpec, leaves: Iterator[Any]) -> Form:
    """A leaf is a tensor, the class `Tensor` in place of one, or a constant."""
    if structure.is_leaf():
        leaf = next(leaves)
        return {"kind": "tensor"} if leaf is Tensor or isinstance(leaf, Tensor) else {"kind": "constant", "value": leaf}
    kind, context = structure.type, structure.context
    items = [form_of(child, leaves) for child in structure.children()]
    if kind is collections.namedtuple or hasattr(kind, "n_fields"):
        named = context if kind is collections.namedtuple else kind
        return {"kind": "namedtuple", "name": named.__name__, "keys": list(named.__match_args__), "items": items}
    if kind in (tuple, list):
        return {"kind": kind.__name__, "items": items}
    if issubclass(kind, Mapping) and isinstance(context, list) and all(isinstance(key, _KEYS) for key in context):
        return {"kind": "dict", "name": _name(kind), "keys": context, "items": items}
    if issubclass(kind, tuple):
        return {"kind": "tuple", "items": items}
    raise RuntimeError(f"An exported program cannot take or return a {kind.__name__}. Use tuples, lists and dicts")


def _name(kind: Any) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def built(form: Form, tensors: Iterator[Tensor]) -> Any:
    """A mapping gets its own class back if that has been registered, and is a dict otherwise."""
    if form["kind"] in ("tensor", "constant"):
        return next(tensors) if form["kind"] == "tensor" else form["value"]
    items = [built(each, tensors) for each in form["items"]]
    if form["kind"] == "namedtuple":
        return collections.namedtuple(form["name"], form["keys"])(*items)
    if form["kind"] != "dict":
        return items if form["kind"] == "list" else tuple(items)
    node = next((node for kind, node in SUPPORTED_NODES.items() if _name(kind) == form["name"]), SUPPORTED_NODES[dict])
    return node.unflatten_fn(items, form["keys"])


def tensors_in(form: Form, given: Any, path: str) -> list[tuple[str, Tensor]]:
    """Each with its path. Whatever else `given` holds must be as it was in the example."""
    if form["kind"] == "tensor":
        if not isinstance(given, Tensor):
            raise ValueError(f"{path} must be a tensor, not a {type(given).__name__}")
        return [(path, given)]
    if form["kind"] == "constant":
        if repr(given) != repr(form["value"]):
            raise AssertionError(f"{path} was {form['value']!r} when the model was exported, and cannot be {given!r}")
        return []
    keys: Sequence[Any] = form["keys"] if form["kind"] == "dict" else range(len(form["items"]))
    is_alike = (
        isinstance(given, Mapping) and given.keys() == set(keys)
        if form["kind"] == "dict"
        else (isinstance(given, tuple | list) and len(given) == len(keys))
    )
    if not is_alike:
        wanted = f"the keys {keys}" if form["kind"] == "dict" else f"{len(keys)} items"
        raise ValueError(f"{path} must have {wanted}, as it had when the model was exported")
    pairs = zip(keys, form["items"], strict=True)
    return [found for key, inner in pairs for found in tensors_in(inner, given[key], f"{path}[{key!r}]")]
