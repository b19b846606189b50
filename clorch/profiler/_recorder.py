"""Collects events: each outermost op call, each labelled block, and what the executors report."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import re
import threading
import time
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, Self

from clorch._core.dispatch import overriding
from clorch._core.tape import engine
from clorch._core.tape.node import Node
from clorch._core.tensor.base import Tensor
from clorch._runtime.ir.program import Program
from clorch._runtime.observe import timeline
from clorch._runtime.observe.callsite import is_ours, user_frame
from clorch._runtime.record.threads import this_thread
from clorch.profiler._events import EventList, FunctionEvent, nested

# For each product, the argument whose last dimension is summed over.
_PRODUCTS = {"addmm": 1, "baddbmm": 1, "bmm": 0, "linear": 0, "matmul": 0, "mm": 0}
# Python's operators that PyTorch's profiles know by another name.
_OPERATORS = {"radd": "add", "rmul": "mul", "truediv": "div", "floordiv": "floor_divide", "mod": "remainder"}
_OPERATORS |= {"iadd": "add_", "isub": "sub_", "imul": "mul_", "itruediv": "div_"}

_active: Recorder | None = None


def is_recording() -> bool:
    return _active is not None


class _ThisThread(threading.local):
    is_in_op = False


_this_thread = _ThisThread()


@dataclasses.dataclass
class Recorder:
    shapes: bool
    memory: bool
    stacks: bool
    flops: bool
    _events: list[FunctionEvent] = dataclasses.field(default_factory=list)
    _program_numbers: dict[int, int] = dataclasses.field(default_factory=dict)

    def start(self) -> None:
        global _active
        if _active is not None:
            raise RuntimeError("A profiler is recording already, and only one can at a time")
        _active, timeline.listener, engine.observer = self, self._note_program, self._run_node
        overriding.observe(self)

    def stop(self) -> EventList:
        global _active
        overriding.observe(None)
        _active = timeline.listener = engine.observer = None
        events, self._events = EventList(nested(self._events)), []
        pending = this_thread().segments.values()
        events._pending_kernels = sum(len(each.steps) for each in pending if not each.sealed)
        return events

    def add(self, category: str, name: str, start: float, end: float) -> FunctionEvent:
        event = FunctionEvent(
            len(self._events), name, threading.get_native_id(), start * 1e6, end * 1e6, category=category
        )
        self._events.append(event)
        return event

    def _note_program(self, deed: str, program: Program, start: float, end: float) -> None:
        number = self._program_numbers.setdefault(hash(program), len(self._program_numbers) + 1)
        event = self.add("program", f"program {number} ({len(program.steps)} kernels): {deed}", start, end)
        if deed == "run" and program.steps[0][0].device.index is not None:
            event.append_kernel(event.name, program.steps[0][0].device.index, event.cpu_time_total)

    def _run_node(self, node: Node, run: Callable[[], Any]) -> Any:
        start = time.perf_counter()
        try:
            return run()
        finally:
            end = time.perf_counter()
            for name in (f"autograd::engine::evaluate_function: {node.name()}", node.name()):
                self.add("cpu_op", name, start, end).sequence_nr = max(node.sequence_number, -1)

    @property
    def is_idle(self) -> bool:
        return not _this_thread.is_in_op

    def call(self, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        start, result = time.perf_counter(), None
        try:
            _this_thread.is_in_op = True
            result = func(*args, **kwargs)
            return result
        finally:
            end, _this_thread.is_in_op = time.perf_counter(), False
            name = re.sub(r"^__(\w+)__$|^_", r"\1", func.__name__)
            event = self.add("cpu_op", f"aten::{_OPERATORS.get(name, name)}", start, end)
            self._describe(event, name, [*args, *kwargs.values()], result)

    def _describe(self, event: FunctionEvent, name: str, arguments: Sequence[Any], result: Any) -> None:
        if isinstance(result, Tensor) and result._node is not None:
            event.sequence_nr = result._node.sequence_number
        if self.shapes:
            event.input_shapes = [list(each.shape) if isinstance(each, Tensor) else [] for each in arguments]
        if self.stacks:
            event.stack = _users_stack()
        if self.flops and isinstance(result, Tensor):
            event.flops = 2 * result.numel() * _terms(name, arguments)
        if self.memory:
            given = {tensor._storage for tensor in _tensors(arguments)}
            for storage in {tensor._storage for tensor in _tensors([result])} - given:
                if storage.layout.device.type == "cuda":
                    event.self_device_memory_usage += storage.layout.spec.nbytes
                else:
                    event.self_cpu_memory_usage += storage.layout.spec.nbytes


def _tensors(items: Sequence[Any]) -> list[Tensor]:
    flat = [each for item in items for each in (item if isinstance(item, tuple | list) else [item])]
    return [each for each in flat if isinstance(each, Tensor)]


def _terms(name: str, arguments: Sequence[Any]) -> int:
    """How many products are summed for each element of the result, or 0 for an op that is not counted."""
    shapes = [tensor.shape for tensor in _tensors(arguments)]
    if name in _PRODUCTS:
        return shapes[_PRODUCTS[name]][-1]
    return math.prod(shapes[1][1:]) if re.fullmatch(r"conv\dd", name) else 0


def _users_stack() -> list[str]:
    frame: FrameType | None = user_frame()
    stack = []
    while frame is not None:
        if not is_ours(frame):
            stack.append(f"{frame.f_code.co_filename}({frame.f_lineno}): {frame.f_code.co_name}")
        frame = frame.f_back
    return stack


class record_function(contextlib.ContextDecorator):
    """Label a block or a function in the profile that is recording, if one is."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name, self.args = name, args

    def _recreate_cm(self) -> Self:  # A decorated function may call itself, or run in several threads.
        return type(self)(self.name, self.args)

    def __enter__(self) -> Self:
        self._recorder, self._start = _active, time.perf_counter()
        return self

    def __exit__(self, *exception: object) -> None:
        if _active is not None and self._recorder is _active:
            _active.add("user_annotation", self.name, self._start, time.perf_counter())
