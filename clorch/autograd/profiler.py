"""The older names of `torch.profiler`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, ClassVar

from clorch import profiler as _profiler
from clorch._core.support.missing import missing_names
from clorch.autograd._nvprof import EnforceUnique, load_nvprof, parse_nvprof_trace
from clorch.profiler import DeviceType, ProfilerActivity, kineto_available, record_function
from clorch.profiler._events import EventList, FunctionEvent, FunctionEventAvg
from clorch.profiler._recorder import is_recording

__all__ = [
    "DeviceType",
    "EnforceUnique",
    "FunctionEvent",
    "KinetoStepTracker",
    "ProfilerActivity",
    "emit_itt",
    "emit_nvtx",
    "kineto_available",
    "load_nvprof",
    "parse_nvprof_trace",
    "profile",
    "record_function",
]

_profiler_enabled = is_recording


class profile(_profiler.profile):
    """Every device is recorded, whatever the `use_` arguments say."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        record_shapes: bool = False,
        with_flops: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_modules: bool = False,
        use_kineto: bool = False,
        use_cpu: bool = True,
        experimental_config: Any = None,
        acc_events: bool = False,
        custom_trace_id_callback: Callable[[], str] | None = None,
        post_processing_timeout_s: float | None = None,
        activity_filters: Any = None,
    ) -> None:
        if activity_filters:
            raise NotImplementedError("clorch's profiler has no activity_filters")
        super().__init__(
            record_shapes=record_shapes,
            profile_memory=profile_memory,
            with_stack=with_stack,
            with_flops=with_flops,
            experimental_config=experimental_config,
            acc_events=acc_events,
            custom_trace_id_callback=custom_trace_id_callback,
        )
        self.enabled = enabled

    def __enter__(self) -> Any:
        return super().__enter__() if self.enabled else None

    @property
    def function_events(self) -> EventList:
        return self.events()

    @property
    def self_cpu_time_total(self) -> float:
        return self.events().self_cpu_time_total

    def total_average(self) -> FunctionEventAvg:
        return self.events().total_average()

    def table(self, *args: Any, **kwargs: Any) -> str:
        return self.events().table(*args, **kwargs)

    def __str__(self) -> str:
        return "<unfinished torch.autograd.profile>" if self._events is None else self.table()


class KinetoStepTracker:
    """Counts steps for several requesters. The process is at the step of the one that is furthest."""

    _steps: ClassVar[dict[str, int]] = {}
    _current = 0

    @classmethod
    def init_step_count(cls, requester: str) -> None:
        cls._steps[requester] = cls._current

    @classmethod
    def erase_step_count(cls, requester: str) -> bool:
        return cls._steps.pop(requester, None) is not None

    @classmethod
    def increment_step(cls, requester: str) -> int:
        cls._steps[requester] = cls._steps.get(requester, cls._current) + 1
        cls._current = max(cls._current, cls._steps[requester])
        return cls._current

    @classmethod
    def current_step(cls) -> int:
        return cls._current


def emit_nvtx(enabled: bool = True, record_shapes: bool = False) -> contextlib.AbstractContextManager[None]:
    """Ops leave no marks for an outside profiler, since they run later and fused."""
    return contextlib.nullcontext()


emit_itt = emit_nvtx

__getattr__ = missing_names(__name__)
