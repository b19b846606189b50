"""Python's `multiprocessing`, plus `spawn`. A tensor sent to another process moves to shared memory."""

import multiprocessing as _multiprocessing
from multiprocessing import *

from clorch._core.support.missing import missing_names as _missing_names
from clorch.multiprocessing.spawn import (
    ProcessContext,
    ProcessExitedException,
    ProcessRaisedException,
    spawn,
    start_processes,
)
from clorch.storage import _shared_memory

__all__ = ["get_all_sharing_strategies", "get_sharing_strategy", "set_sharing_strategy"]
__all__ += _multiprocessing.__all__


def get_all_sharing_strategies() -> set[str]:
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    return _shared_memory.strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Choose whether memory that is shared from now on is held by an open file, or by a name, which has no limit."""
    if new_strategy not in get_all_sharing_strategies():
        raise AssertionError(f"invalid sharing strategy {new_strategy!r}: use 'file_descriptor' or 'file_system'")
    _shared_memory.strategy = new_strategy


__getattr__ = _missing_names(__name__)
