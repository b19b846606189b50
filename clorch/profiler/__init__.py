"""Where the time goes, and which errors were raised."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.profiler._errors import ErrorLog
from clorch.profiler._events import DeviceType
from clorch.profiler._profile import (
    ProfilerAction,
    ProfilerActivity,
    kineto_available,
    profile,
    schedule,
    supported_activities,
    tensorboard_trace_handler,
)
from clorch.profiler._recorder import record_function
from clorch.profiler._timers import Timers

__all__ = [
    "DeviceType",
    "ErrorLog",
    "ProfilerAction",
    "ProfilerActivity",
    "Timers",
    "kineto_available",
    "profile",
    "record_function",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]

__getattr__ = _missing_names(__name__)
