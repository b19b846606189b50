"""Where the ranks' output goes, and how their failures are reported."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.distributed.elastic.multiprocessing.api import (
    DefaultLogsSpecs,
    LogsDest,
    LogsSpecs,
    SignalException,
    Std,
    to_map,
)
from clorch.distributed.elastic.multiprocessing.errors import ProcessFailure

__all__ = ["DefaultLogsSpecs", "LogsDest", "LogsSpecs", "ProcessFailure", "SignalException", "Std", "to_map"]

__getattr__ = _missing_names(__name__)
