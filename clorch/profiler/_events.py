"""What a profile holds. Times are in microseconds."""

from __future__ import annotations

import dataclasses
import enum
import gzip
import json
import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from clorch.profiler import _table

_SUMMED = (
    "count",
    "cpu_time_total",
    "self_cpu_time_total",
    "device_time_total",
    "self_device_time_total",
    "cpu_memory_usage",
    "self_cpu_memory_usage",
    "device_memory_usage",
    "self_device_memory_usage",
    "flops",
)


@dataclasses.dataclass(eq=False)
class FunctionEventAvg:
    """The totals of some events. A `self_` figure leaves out the events inside them."""

    key: str | None = None
    count: int = 0
    cpu_time_total: float = 0.0
    self_cpu_time_total: float = 0.0
    device_time_total: float = 0.0
    self_device_time_total: float = 0.0
    cpu_memory_usage: int = 0
    self_cpu_memory_usage: int = 0
    device_memory_usage: int = 0
    self_device_memory_usage: int = 0
    flops: int = 0
    input_shapes: list[Any] = dataclasses.field(default_factory=list)
    stack: list[str] = dataclasses.field(default_factory=list)
    cpu_parent: FunctionEvent | None = dataclasses.field(default=None, repr=False)

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / max(self.count, 1)

    @property
    def device_time(self) -> float:
        return self.device_time_total / max(self.count, 1)

    def add(self, other: FunctionEventAvg) -> FunctionEventAvg:
        self.key = other.key if self.key is None else self.key
        for figure in _SUMMED:
            setattr(self, figure, getattr(self, figure) + getattr(other, figure))
        return self

    __iadd__ = add


class DeviceType(enum.Enum):
    CPU = 0
    CUDA = 1


class Interval(NamedTuple):
    start: float
    end: float

    def elapsed_us(self) -> float:
        return self.end - self.start


class Kernel(NamedTuple):
    name: str
    device: int
    duration: float


class FunctionEvent(FunctionEventAvg):
    """One call of an op, one node of a backward pass, one labelled block, or one thing that was done with a program."""

    device_type = DeviceType.CPU

    def __init__(
        self,
        id: int,
        name: str,
        thread: int,
        start_us: float,
        end_us: float,
        *,
        input_shapes: list[Any] | None = None,
        stack: list[str] | None = None,
        sequence_nr: int = -1,
        node_id: int = -1,
        flops: int | None = None,
        category: str = "cpu_op",
    ) -> None:
        key, duration = re.sub(r"^ProfilerStep#\d+$", "ProfilerStep*", name), end_us - start_us
        super().__init__(
            key, 1, duration, duration, flops=flops or 0, input_shapes=input_shapes or [], stack=stack or []
        )
        self.id, self.name, self.thread, self.time_range = id, name, thread, Interval(start_us, end_us)
        self.sequence_nr, self.node_id, self.category = sequence_nr, node_id, category
        self.cpu_children: list[FunctionEvent] = []
        self.kernels: list[Kernel] = []

    def append_kernel(self, name: str, device: int, duration: float) -> None:
        self.kernels.append(Kernel(name, device, duration))
        self.self_device_time_total += duration
        self.device_time_total += duration

    def append_cpu_child(self, child: FunctionEvent) -> None:
        self.cpu_children.append(child)
        self.self_cpu_time_total -= child.cpu_time_total

    def set_cpu_parent(self, parent: FunctionEvent) -> None:
        self.cpu_parent = parent

    def __repr__(self) -> str:
        return f"<FunctionEvent id={self.id} name={self.name} cpu_time={_table.duration(self.cpu_time_total)}>"


def nested(events: Iterable[FunctionEvent]) -> list[FunctionEvent]:
    """The events in the order of their starts, each joined to the one that it lies in."""
    ordered = sorted(events, key=lambda event: (event.time_range.start, -event.time_range.end))
    open_events: dict[int, list[FunctionEvent]] = {}
    for event in ordered:
        around = open_events.setdefault(event.thread, [])
        while around and around[-1].time_range.end < event.time_range.end:
            around.pop()
        if around:
            event.set_cpu_parent(around[-1])
            around[-1].append_cpu_child(event)
        for outer in around:
            outer.device_time_total += event.self_device_time_total
        around.append(event)
        for outer in around:
            outer.cpu_memory_usage += event.self_cpu_memory_usage
            outer.device_memory_usage += event.self_device_memory_usage
    return ordered


class EventList(list[Any]):
    # How many recorded kernels had not run when the profile ended.
    _pending_kernels = 0

    @property
    def self_cpu_time_total(self) -> float:
        return float(sum(event.self_cpu_time_total for event in self))

    def key_averages(
        self, group_by_input_shapes: bool = False, group_by_stack_n: int = 0, group_by_overload_name: bool = False
    ) -> EventList:
        """One total for each name. Ops have no overloads to group by."""
        groups: dict[Any, FunctionEventAvg] = {}
        for event in self:
            shapes, stack = event.input_shapes if group_by_input_shapes else [], event.stack[:group_by_stack_n]
            group = FunctionEventAvg(event.key, input_shapes=shapes, stack=stack)
            groups.setdefault((event.key, str(shapes), *stack), group).add(event)
        averages = EventList(groups.values())
        averages._pending_kernels = self._pending_kernels
        return averages

    def total_average(self) -> FunctionEventAvg:
        total = FunctionEventAvg("Total")
        for event in self:
            total.add(event)
        return total

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int | None = 75,
        max_name_column_width: int | None = 55,
        max_shapes_column_width: int | None = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
        time_unit: str | None = None,
    ) -> str:
        rows = [event for event in self if not top_level_events_only or event.cpu_parent is None]
        if sort_by is not None:
            figure = re.sub("cuda|xpu", "device", sort_by)
            rows.sort(key=lambda event: getattr(event, figure), reverse=True)
        widths = _table.Widths(max_name_column_width, max_shapes_column_width, max_src_column_width)
        shown = rows if row_limit < 0 else rows[:row_limit]
        lines = [] if header is None else [header]
        lines += _table.lines(shown, self.total_average(), widths, time_unit)
        if self._pending_kernels:
            lines.append(
                f"{self._pending_kernels} kernels had not run when the profile ended. "
                "To see their cost, read the result inside it"
            )
        return "\n".join(lines) + "\n"

    def __str__(self) -> str:
        return self.table()

    def supported_export_stacks_metrics(self) -> list[str]:
        return ["self_cpu_time_total", "self_cuda_time_total"]

    def export_stacks(self, path: str | os.PathLike[str], metric: str) -> None:
        """Write the lines that flame graph tools read: a stack, the outermost call first, and its microseconds."""
        if metric not in self.supported_export_stacks_metrics():
            raise ValueError(f"metric takes one of {self.supported_export_stacks_metrics()}, not {metric!r}")
        with open(path, "w", encoding="utf-8") as file:
            for event in self:
                if event.stack and (cost := int(getattr(event, metric.replace("cuda", "device")))) > 0:
                    print(";".join(re.sub(r"[\s;]", "_", call) for call in reversed(event.stack)), cost, file=file)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        write_chrome_trace(self, path, {})


def write_chrome_trace(events: Iterable[FunctionEvent], path: str | os.PathLike[str], metadata: dict[str, Any]) -> None:
    entries = [
        {
            "ph": "X",
            "cat": event.category,
            "name": event.name,
            "pid": os.getpid(),
            "tid": event.thread,
            "ts": event.time_range.start,
            "dur": event.cpu_time_total,
            "args": {name: got for name, got in (("Input Dims", event.input_shapes), ("Stack", event.stack)) if got},
        }
        for event in events
    ]
    with (gzip.open if os.fspath(path).endswith(".gz") else open)(path, "wt") as file:
        json.dump({**metadata, "displayTimeUnit": "ms", "traceEvents": entries}, file)
