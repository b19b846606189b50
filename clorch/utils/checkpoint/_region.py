"""A checkpointed call whose graph is recorded as usual, but whose saved values are dropped until they are needed."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, NoReturn, Self

from clorch._core.support.trees import trees
from clorch._core.tape import engine
from clorch._core.tape.graph import attach
from clorch._core.tape.node import Node
from clorch._core.tape.saved import Packed, packed, packing, unpacked
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import dense_layout, is_hollow, value_of, with_class, wrap
from clorch._runtime.ir.layout import Spec
from clorch._runtime.memory.value import Value, levels_of
from clorch._runtime.observe import callsite
from clorch._runtime.record import batching
from clorch._runtime.record.recomputation import fenced
from clorch.autograd.grad_mode import enable_grad
from clorch.utils.checkpoint._conditions import Conditions

__all__ = ["CheckpointError", "GraphExecGroup", "set_checkpoint_debug_enabled", "set_checkpoint_early_stop"]


class CheckpointError(RuntimeError):
    """A checkpointed function did something else when it ran again."""


class _Complete(BaseException):
    """Ends a recomputation that has produced all that the tape wants. No `except Exception` may swallow it."""


class _ThisThread(threading.local):
    stops_early: bool | None = None
    debugs: bool | None = None
    is_in_group = False


_this_thread = _ThisThread()


@contextlib.contextmanager
def _setting(name: str, chosen: bool | None) -> Iterator[None]:
    previous = getattr(_this_thread, name)
    setattr(_this_thread, name, chosen)
    try:
        yield
    finally:
        setattr(_this_thread, name, previous)


def set_checkpoint_early_stop(enable: bool) -> AbstractContextManager[None]:
    """Choose whether checkpoints made in the block stop recomputing once they have what the backward pass needs."""
    return _setting("stops_early", enable)


def set_checkpoint_debug_enabled(enabled: bool | None) -> AbstractContextManager[None]:
    """Choose `debug` for the checkpoints made in the block. None leaves it to each call."""
    return _setting("debugs", enabled)


class GraphExecGroup:
    """Backward passes over separate parts of a checkpoint share one recomputation. Here they do so outside it too."""

    def __enter__(self) -> Self:
        if _this_thread.is_in_group:
            raise RuntimeError("GraphExecGroup blocks do not nest")
        _this_thread.is_in_group = True
        return self

    def __exit__(self, *exception: object) -> None:
        _this_thread.is_in_group = False


class _Dropped(Packed):
    value: Value | None = None
    # A hollow tensor is recomputed whole.
    hollow: Tensor | None = None
    last_pass = -1

    def __init__(self, region: Region, value: Value, tensor: Tensor | None) -> None:
        self.region, self.levels, self.is_hollow = region, levels_of(value), is_hollow(tensor)
        self.constant = None if tensor is None or tensor._requires_grad else weakref.ref(tensor)

    def unpack(self) -> Value:
        if self.value is None:
            self.region.recompute()
        value, self.value = self.value, None
        assert value is not None
        return batching.under(self.levels, value) if self.levels else value

    def unpack_tensor(self) -> Tensor | None:
        if (running := engine.passes.current) is not None:
            if running.number == self.last_pass:
                raise CheckpointError("Under a checkpoint, a backward() can read ctx.saved_tensors only once")
            self.last_pass = running.number
        constant = None if self.constant is None else self.constant()
        if constant is None and not self.is_hollow:
            return None
        self.unpack()
        hollow, self.hollow = self.hollow, None
        return hollow if constant is None else constant


class _Argument:
    """A tensor that the function was given, as it was then."""

    def __init__(self, tensor: Tensor) -> None:
        self.placing, self.requires_grad = tensor._placing, tensor.requires_grad
        tensor = tensor._own_part() if self.placing else tensor
        self.value = packed(value_of(tensor), tensor)
        self.kind, self.layout, self.attributes = type(tensor), dense_layout(tensor), dict(vars(tensor))

    def holding(self, value: Value) -> Tensor:
        tensor = with_class(wrap(value, self.layout), self.kind)
        vars(tensor).update(self.attributes)
        tensor = self.placing.holding(tensor) if self.placing else tensor
        if self.requires_grad:
            attach(tensor, Node(()))
        return tensor


class _Note(NamedTuple):
    """What a run saved, and with `debug` the user's line."""

    spec: Spec
    line: str

    def __str__(self) -> str:
        return f"{self.spec.dtype} {list(self.spec.shape)}{self.line}"


class Region:
    def __init__(
        self,
        function: Callable[..., Any],
        recomputing: AbstractContextManager[Any],
        with_random_state: bool,
        stops_early: bool,
        debugs: bool = False,
    ) -> None:
        self.function, self.recomputing, self.conditions = function, recomputing, Conditions(with_random_state)
        self.stops_early = stops_early if _this_thread.stops_early is None else _this_thread.stops_early
        self.debugs = debugs if _this_thread.debugs is None else _this_thread.debugs
        self.dropped: list[weakref.ref[_Dropped]] = []
        self.notes: list[_Note] = []
        # A function that takes gradients is recomputed before its first run has ended.
        self.has_returned = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.arguments: dict[int, _Argument] = {}
        # A tensor that is given twice stays one tensor: attention tests `query is key`.
        self.call = trees.mapped_where(Tensor, self._remembered, (args, kwargs))
        with packing(self._drop):
            returned = self.function(*args, **kwargs)
        self.has_returned = True
        return returned

    def _remembered(self, tensor: Tensor) -> _Argument | Tensor:
        if is_hollow(tensor):
            return tensor
        if id(tensor) not in self.arguments:
            self.arguments[id(tensor)] = _Argument(tensor)
        return self.arguments[id(tensor)]

    def _note(self, value: Value) -> _Note:
        return _Note(value.spec, callsite.user_line() if self.debugs else "")

    def _drop(self, value: Value, tensor: Tensor | None) -> _Dropped:
        dropped = _Dropped(self, value, tensor)
        self.dropped.append(weakref.ref(dropped))
        self.notes.append(self._note(value))
        return dropped

    def recompute(self) -> None:
        values = fenced([unpacked(argument.value) for argument in self.arguments.values()])
        tensors = {each: each.holding(value) for each, value in zip(self.arguments.values(), values, strict=True)}
        args, kwargs = trees.mapped_where(_Argument, tensors.__getitem__, self.call)
        found: list[tuple[Value, Tensor | None]] = []
        notes: list[_Note] = []

        def collect(value: Value, tensor: Any) -> Value:
            found.append((value, tensor.detach() if is_hollow(tensor) else None))
            notes.append(self._note(value))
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
        self._require_the_same(notes if self.has_returned else notes[: len(self.notes)])
        for reference, recomputed in zip(self.dropped, found, strict=False):
            if (dropped := reference()) is not None:
                dropped.value, dropped.hollow = recomputed
        found.clear()  # The exception's traceback may keep this list alive.

    def _require_the_same(self, notes: list[_Note]) -> None:
        for position, (first, again) in enumerate(zip(self.notes, notes, strict=False)):
            if first.spec is not again.spec:
                self._fail(
                    f"saved tensor {position} was {first} in the forward pass, but {again} when it was recomputed",
                    notes,
                )
        if len(notes) != len(self.notes):
            self._fail(
                f"the forward pass saved {len(self.notes)} tensors, but its recomputation saved {len(notes)}", notes
            )

    def _fail(self, difference: str, notes: list[_Note]) -> NoReturn:
        lists = ["The forward pass saved:", *map(str, self.notes), "Its recomputation saved:", *map(str, notes)]
        detail = "\n".join(lists) if self.debugs else "Pass debug=True to see what each run saved, and where"
        raise CheckpointError(f"torch.utils.checkpoint: {difference}.\n{detail}")
