"""The older names of `torch.profiler`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from clorch import profiler as _profiler
from clorch._core.support.missing import missing_names
from clorch.profiler import record_function
from clorch.profiler._events import EventList, FunctionEventAvg

__all__ = ["emit_itt", "emit_nvtx", "profile", "record_function"]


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


def emit_nvtx(enabled: bool = True, record_shapes: bool = False) -> contextlib.AbstractContextManager[None]:
    """Ops leave no marks for an outside profiler, since they run later and fused."""
    return contextlib.nullcontext()


emit_itt = emit_nvtx

__getattr__ = missing_names(__name__)
