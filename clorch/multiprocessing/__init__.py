"""Python's `multiprocessing`, plus `spawn`. A tensor sent to another process is copied, unless it was shared."""

import multiprocessing as _multiprocessing
from multiprocessing import *

from clorch._core.missing import missing_names as _missing_names
from clorch.multiprocessing.spawn import (
    ProcessContext,
    ProcessExitedException,
    ProcessRaisedException,
    spawn,
    start_processes,
)

__all__ = ["get_all_sharing_strategies", "get_sharing_strategy", "set_sharing_strategy"]
__all__ += _multiprocessing.__all__

_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """A hint that has no effect, since tensors travel through pipes under either strategy."""
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise AssertionError(f"invalid sharing strategy {new_strategy!r}: use 'file_descriptor' or 'file_system'")
    _strategy = new_strategy


__getattr__ = _missing_names(__name__)
