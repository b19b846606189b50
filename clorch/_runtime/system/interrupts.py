"""Keeps Ctrl-C out of the moments at which it would lose data."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable
from typing import Any

# The `signal` module wraps these functions in conversions that take longer than a small program's launch.
_signal = importlib.import_module("_signal")


def run_whole(action: Callable[[], None]) -> None:
    """Call `action`, and deliver a Ctrl-C that comes meanwhile once it has ended."""
    handler = _signal.getsignal(_signal.SIGINT)
    if not callable(handler) or threading.get_ident() != threading.main_thread().ident:
        return action()
    held: list[tuple[Any, ...]] = []
    _signal.signal(_signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        action()
    finally:
        _signal.signal(_signal.SIGINT, handler)
        if held:
            handler(*held[0])
