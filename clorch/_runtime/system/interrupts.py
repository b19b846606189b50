"""Keeps Ctrl-C, and any other signal that Python handles, out of the moments at which it would lose data."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable
from typing import Any

# The `signal` module wraps these functions in conversions that take longer than a small program's launch.
_signal = importlib.import_module("_signal")
_SIGNALS = sorted(_signal.valid_signals())

_is_holding = False


def run_whole(action: Callable[[], None]) -> None:
    """Call `action`, and deliver the signals that come meanwhile once it has ended."""
    global _is_holding
    if _is_holding or threading.get_ident() != threading.main_thread().ident:
        return action()
    found = zip(_SIGNALS, map(_signal.getsignal, _SIGNALS), strict=True)
    handlers = {number: handler for number, handler in found if callable(handler)}
    held: dict[int, Any] = {}
    try:
        for number in handlers:
            _signal.signal(number, held.__setitem__)
        _is_holding = True
        action()
    finally:
        _is_holding = False
        for number, handler in handlers.items():
            _signal.signal(number, handler)
        _deliver(held, handlers)


def _deliver(held: dict[int, Any], handlers: dict[int, Any]) -> None:
    if held:
        number = next(iter(held))
        try:
            handlers[number](number, held.pop(number))
        finally:
            _deliver(held, handlers)
