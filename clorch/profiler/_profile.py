"""`profile`, and the schedules that say which steps it records."""

from __future__ import annotations

import enum
import json
import os
import platform
import time
from collections.abc import Callable, Iterable
from typing import Any, Self

from clorch._runtime.ir import devices
from clorch.profiler._events import EventList, write_chrome_trace
from clorch.profiler._recorder import Recorder, record_function


class ProfilerActivity(enum.Enum):
    CPU = 0
    XPU = 1
    MTIA = 2
    CUDA = 3
    HPU = 4
    PrivateUse1 = 5


class ProfilerAction(enum.Enum):
    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


def supported_activities() -> set[ProfilerActivity]:
    return {ProfilerActivity.CPU, ProfilerActivity.CUDA} if devices.gpu_count() else {ProfilerActivity.CPU}


def kineto_available() -> bool:
    """Libraries ask this before they use `torch.profiler`."""
    return True


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Callable[[int], ProfilerAction]:
    """After `skip_first` steps come `repeat` cycles, or endless ones for 0. Each records its last `active` steps."""
    if min(wait, warmup, repeat, skip_first) < 0 or active <= 0:
        raise AssertionError(
            "Invalid profiler schedule arguments: active must be positive and the others not negative, but got "
            f"{wait=}, {warmup=}, {active=}, {repeat=}, {skip_first=}"
        )

    def action_at(step: int) -> ProfilerAction:
        cycle, place = divmod(step - skip_first + (wait if skip_first_wait else 0), wait + warmup + active)
        if step < skip_first or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD_AND_SAVE if place == wait + warmup + active - 1 else ProfilerAction.RECORD

    return action_at


def tensorboard_trace_handler(
    dir_name: str, worker_name: str | None = None, use_gzip: bool = False, use_python_export: bool = False
) -> Callable[[profile], None]:
    """An `on_trace_ready` that writes each trace to a new file in `dir_name`."""

    def write(profiler: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        name = f"{worker_name or f'{platform.node()}_{os.getpid()}'}.{time.time_ns()}.pt.trace.json"
        profiler.export_chrome_trace(os.path.join(dir_name, name + ".gz" * use_gzip))

    return write


class profile:
    """Records the Python time of each op call, and the time to trace, compile and run each program.

    Every device is recorded, whatever `activities` lists. `with_modules` concerns only TorchScript.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        experimental_config: Any = None,
        execution_trace_observer: Any = None,
        acc_events: bool = False,
        use_cuda: bool | None = None,
        custom_trace_id_callback: Callable[[], str] | None = None,
        post_processing_timeout_s: float | None = None,
    ) -> None:
        if experimental_config is not None or execution_trace_observer is not None:
            raise NotImplementedError("clorch's profiler has no experimental_config and no execution_trace_observer")
        self.activities = {ProfilerActivity.CPU} if activities is None else set(map(ProfilerActivity, activities))
        self.schedule, self.on_trace_ready, self.acc_events = schedule, on_trace_ready, acc_events
        self.step_num = 0
        self.current_action = self._action()
        self._recorder = Recorder(record_shapes, profile_memory, with_stack, with_flops)
        self._trace_id = custom_trace_id_callback
        self._is_started = self._is_recording = False
        self._step_label: record_function | None = None
        self._events: EventList | None = None
        self._metadata: dict[str, Any] = {}

    def _action(self) -> ProfilerAction:
        return ProfilerAction.RECORD if self.schedule is None else self.schedule(self.step_num)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        self._begin_step()
        self._is_started = True

    def stop(self) -> None:
        self._is_started = False
        self._end_step(ends_cycle=True)

    def step(self) -> None:
        """Tell the schedule that the next step begins."""
        saves = self.current_action is ProfilerAction.RECORD_AND_SAVE
        self.step_num += 1
        self.current_action = self._action()
        self._end_step(ends_cycle=saves or self.current_action not in _RECORDING)
        if self._is_started:
            self._begin_step()

    def _begin_step(self) -> None:
        if self.current_action in _RECORDING and not self._is_recording:
            self._recorder.start()
            self._is_recording = True
        if self.schedule is not None:
            self._step_label = record_function(f"ProfilerStep#{self.step_num}").__enter__()

    def _end_step(self, ends_cycle: bool) -> None:
        if not self._is_recording:
            return
        if self._step_label is not None:
            self._step_label.__exit__()
        if ends_cycle:
            self._is_recording = False
            earlier, self._events = self._events, self._recorder.stop()
            if self.acc_events:
                self._events[:0] = earlier or ()
            if self._trace_id is not None:
                self._metadata["trace_id"] = self._trace_id()
            if self.on_trace_ready is not None:
                self.on_trace_ready(self)

    def events(self) -> EventList:
        """Those of the last finished cycle, or of all with `acc_events`."""
        if self._events is None and self._is_started:
            raise RuntimeError("The profiler has not finished a recording yet. Ask after the `with` block")
        return EventList() if self._events is None else self._events

    def key_averages(
        self, group_by_input_shape: bool = False, group_by_stack_n: int = 0, group_by_overload_name: bool = False
    ) -> EventList:
        return self.events().key_averages(group_by_input_shape, group_by_stack_n, group_by_overload_name)

    def export_chrome_trace(self, path: str | os.PathLike[str], use_python_export: bool = False) -> None:
        """Write a file for Perfetto or chrome://tracing. It is compressed if `path` ends in .gz."""
        write_chrome_trace(self.events(), path, self._metadata)

    def export_stacks(self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total") -> None:
        """Write a file for flame graph tools. It needs `with_stack=True`."""
        if not self._recorder.stacks:
            raise AssertionError("export_stacks() needs a profile with with_stack=True")
        self.events().export_stacks(path, metric)

    def add_metadata(self, key: str, value: str) -> None:
        self._metadata[key] = value

    def add_metadata_json(self, key: str, value: str) -> None:
        self._metadata[key] = json.loads(value)

    preset_metadata_json = add_metadata_json
