"""A checkpointed call whose graph is recorded as usual, but whose saved values are dropped until they are needed."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from clorch._core.support.trees import trees
from clorch._core.tape.graph import attach
from clorch._core.tape.node import Node
from clorch._core.tape.saved import Packed, packed, packing, unpacked
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import dense_layout, value_of, with_class, wrap
from clorch._runtime.ir.layout import Spec
from clorch._runtime.memory.value import Value, levels_of
from clorch._runtime.record import batching
from clorch._runtime.record.recomputation import fenced
from clorch.autograd.grad_mode import enable_grad
from clorch.utils.checkpoint._conditions import Conditions

__all__ = ["CheckpointError", "set_checkpoint_early_stop"]


class CheckpointError(RuntimeError):
    """A checkpointed function did something else when it ran again."""


class _Complete(BaseException):
    """Ends a recomputation that has produced all that the tape wants. No `except Exception` may swallow it."""


class _ThisThread(threading.local):
    stops_early: bool | None = None


_this_thread = _ThisThread()


@contextlib.contextmanager
def set_checkpoint_early_stop(enable: bool) -> Iterator[None]:
    """Choose whether checkpoints made in the block stop recomputing once they have what the backward pass needs."""
    previous, _this_thread.stops_early = _this_thread.stops_early, enable
    try:
        yield
    finally:
        _this_thread.stops_early = previous


class _Dropped(Packed):
    value: Value | None = None

    def __init__(self, region: Region, levels: tuple[Any, ...]) -> None:
        self.region, self.levels = region, levels

    def unpack(self) -> Value:
        if self.value is None:
            self.region.recompute()
        value, self.value = self.value, None
        assert value is not None
        return batching.under(self.levels, value) if self.levels else value


class _Argument:
    """A tensor that the function was given, as it was then."""

    def __init__(self, tensor: Tensor) -> None:
        self.value, self.requires_grad, self.kind = packed(value_of(tensor)), tensor.requires_grad, type(tensor)
        self.layout = dense_layout(tensor)

    def holding(self, value: Value) -> Tensor:
        tensor = with_class(wrap(value, self.layout), self.kind)
        if self.requires_grad:
            attach(tensor, Node(()))
        return tensor


class Region:
    def __init__(
        self,
        function: Callable[..., Any],
        recomputing: AbstractContextManager[Any],
        with_random_state: bool,
        stops_early: bool,
    ) -> None:
        self.function, self.recomputing, self.conditions = function, recomputing, Conditions(with_random_state)
        self.stops_early = stops_early if _this_thread.stops_early is None else _this_thread.stops_early
        self.dropped: list[tuple[weakref.ref[_Dropped], Spec]] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.arguments: dict[int, _Argument] = {}
        # A tensor that is given twice stays one tensor: attention tests `query is key`.
        self.call = trees.mapped_where(Tensor, self._remembered, (args, kwargs))
        with packing(self._drop):
            return self.function(*args, **kwargs)

    def _remembered(self, tensor: Tensor) -> _Argument:
        if id(tensor) not in self.arguments:
            self.arguments[id(tensor)] = _Argument(tensor)
        return self.arguments[id(tensor)]

    def _drop(self, value: Value) -> _Dropped:
        dropped = _Dropped(self, levels_of(value))
        self.dropped.append((weakref.ref(dropped), value.spec))
        return dropped

    def recompute(self) -> None:
        values = fenced([unpacked(argument.value) for argument in self.arguments.values()])
        tensors = {each: each.holding(value) for each, value in zip(self.arguments.values(), values, strict=True)}
        args, kwargs = trees.mapped_where(_Argument, tensors.__getitem__, self.call)
        found: list[Value] = []

        def collect(value: Value) -> Value:
            found.append(value)
            if self.stops_early and len(found) == len(self.dropped):
                raise _Complete
            return value

        with (
            self.conditions.restored(),
            enable_grad(),
            packing(collect),
            self.recomputing,
            contextlib.suppress(_Complete),
        ):
            self.function(*args, **kwargs)
        self._require_the_same(found)
        for (reference, _), value in zip(self.dropped, found, strict=True):
            if (dropped := reference()) is not None:
                dropped.value = value
        found.clear()  # The exception's traceback may keep this list alive.

    def _require_the_same(self, found: list[Value]) -> None:
        for position, ((_, spec), value) in enumerate(zip(self.dropped, found, strict=False)):
            if value.spec is not spec:
                raise CheckpointError(
                    f"torch.utils.checkpoint: saved tensor {position} was {spec.dtype} {list(spec.shape)} in the "
                    f"forward pass, but {value.spec.dtype} {list(value.spec.shape)} when it was recomputed"
                )
        if len(found) != len(self.dropped):
            raise CheckpointError(
                f"torch.utils.checkpoint: the forward pass saved {len(self.dropped)} tensors, "
                f"but its recomputation saved {len(found)}"
            )
