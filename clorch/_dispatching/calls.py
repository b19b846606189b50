"""One call of an operator, and the modes and subclasses that may carry it out."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from clorch._core.dispatch import overriding
from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._dispatching.wrappers import dispatches
from clorch._runtime.record.threads import hiding, this_thread


class _Depth(threading.local):
    is_below_autograd = False


depth = _Depth()


@contextlib.contextmanager
def below_autograd(is_below: bool = True) -> Iterator[None]:
    """Within the block, an operator's own `Autograd` kernel is passed over."""
    previous, depth.is_below_autograd = depth.is_below_autograd, is_below
    try:
        yield
    finally:
        depth.is_below_autograd = previous


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in trees.leaves(tree) if isinstance(leaf, Tensor)]


def with_tensors(tree: Any, tensors: Sequence[Any], replaced: type = Tensor) -> Any:
    remaining = iter(tensors)
    return trees.mapped_where(replaced, lambda tensor: next(remaining), tree)


@dataclasses.dataclass
class Call:
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def tensors(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))

    def with_tensors(self, tensors: Sequence[Any], replaced: type = Tensor) -> Call:
        return Call(self.op, *with_tensors((self.args, self.kwargs), tensors, replaced))

    def named(self) -> dict[str, Any]:
        """Every argument of the schema, defaults too."""
        arguments = self.op._schema.arguments
        given = dict(zip([each.name for each in arguments], self.args, strict=False)) | self.kwargs
        return {each.name: given.get(each.name, each.default_value) for each in arguments}

    def written(self) -> list[Tensor]:
        named = self.named() if self.op._schema.is_mutable else {}
        return tensors_in([named[each.name] for each in self.op._schema.arguments if each.is_write])

    def subclassed(self) -> list[Tensor]:
        """One argument of each class that dispatches, subclasses before their parents."""
        found: list[Tensor] = []
        for tensor in self.tensors() if this_thread().subclasses_dispatch else ():
            if dispatches(tensor) and type(tensor) not in map(type, found):
                parents = (place for place, seen in enumerate(found) if isinstance(tensor, type(seen)))
                found.insert(next(parents, len(found)), tensor)
        return found

    def has_handler(self) -> bool:
        return this_thread().dispatcher is not None or bool(self.subclassed())

    def handled(self) -> Any:
        """The result that the innermost mode gives, or else the first subclass that does not decline."""
        mode, subclassed = this_thread().dispatcher, self.subclassed()
        types = tuple(map(type, subclassed))
        with below_autograd(), overriding.without_modes(), overriding.without_subclasses():
            with hiding(*[mode] * (mode is not None)):
                result = NotImplemented if mode is None else self._asking(mode.handler, types)
            for tensor in subclassed:
                result = self._asking(tensor, types) if result is NotImplemented else result
        if result is NotImplemented:
            raise TypeError(
                f"Multiple dispatch failed for '{self.op}': every __torch_dispatch__ returned NotImplemented"
            )
        if [str(each.type) for each in self.op._schema.returns] == ["Tensor"] and not isinstance(result, Tensor | None):
            raise RuntimeError(f"__torch_dispatch__ must give a tensor for {self.op}, not a {type(result).__name__}")
        return result

    def _asking(self, handler: Any, types: tuple[type, ...]) -> Any:
        if (rule := self.op._rules_by_class.get(type(handler))) is not None:
            first = type(handler) if isinstance(handler, Tensor) else handler
            return rule(first, self.op, types, self.args, dict(self.kwargs))
        return handler.__torch_dispatch__(self.op, types, self.args, dict(self.kwargs))
