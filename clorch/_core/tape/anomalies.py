"""Anomaly detection: nodes remember where they were made, and the backward pass looks for NaNs."""

from __future__ import annotations

import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from typing import NamedTuple

from clorch._core.tape.graph import Grads
from clorch._core.tape.node import Node, note_origins
from clorch._runtime.observe.callsite import is_ours

enabled = False
checks_nan = True


class _Origin(NamedTuple):
    # The user's calls, the outermost first.
    calls: traceback.StackSummary
    # For a node that was recorded in a backward pass, the name and the origin of the node that was running.
    cause: tuple[str, _Origin | None] | None


class _ThisThread(threading.local):
    running: tuple[str, _Origin | None] | None = None


_this_thread = _ThisThread()


def _origin() -> _Origin:
    frames = [(frame, line) for frame, line in traceback.walk_stack(sys._getframe()) if not is_ours(frame)]
    return _Origin(traceback.StackSummary.extract(reversed(frames), lookup_lines=False), _this_thread.running)


def configure(enable: bool, check_nan: bool) -> None:
    global enabled, checks_nan
    enabled, checks_nan = enable, check_nan
    note_origins(_origin if enable else None)


def watch(node: Node, run: Callable[[], Grads]) -> Grads:
    """Run a node. If it fails or makes a NaN, say which forward call it belongs to."""
    origin, outer = node._origin, _this_thread.running
    _this_thread.running = node.name(), origin
    try:
        results = run()
        for index, grad in enumerate(results if checks_nan else ()):
            if grad is not None and not grad.is_meta and grad.isnan().any():
                last = traceback.format_list(origin.calls[-1:]) if origin else []
                where = f" Its forward call was\n{last[0].rstrip()}" if last else ""
                raise RuntimeError(f"Function '{node.name()}' returned nan values in its {index}th output.{where}")
    except Exception:
        _report(f"Error detected in {node.name()}.", origin)
        raise
    finally:
        _this_thread.running = outer
    return results


def _report(subject: str, origin: _Origin | None) -> None:
    if origin is None:
        message = f"{subject} To see its forward call, turn anomaly detection on for the forward pass too."
    else:
        message = f"{subject} That node was recorded here, in the forward pass:\n{''.join(origin.calls.format())}"
    try:
        warnings.warn(message, stacklevel=1)
    except UserWarning:  # A filter that turns warnings into errors must not hide the node's own.
        print(message, file=sys.stderr)
    if origin is not None and origin.cause is not None:
        _report(f"It was recorded while {origin.cause[0]} ran.", origin.cause[1])
