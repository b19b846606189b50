"""Anomaly detection: nodes remember where they were made, and the backward pass looks for NaNs."""

from __future__ import annotations

import sys
import traceback
import warnings
from collections.abc import Callable

from clorch._core.tape.graph import Grads
from clorch._core.tape.node import Node, note_origins
from clorch._core.tensor.making import on_host
from clorch._runtime.observe.callsite import is_ours

enabled = False
checks_nan = True


def _users_calls() -> traceback.StackSummary:
    """The outermost first."""
    frames = [(frame, line) for frame, line in traceback.walk_stack(sys._getframe()) if not is_ours(frame)]
    return traceback.StackSummary.extract(reversed(frames), lookup_lines=False)


def configure(enable: bool, check_nan: bool) -> None:
    global enabled, checks_nan
    enabled, checks_nan = enable, check_nan
    note_origins(_users_calls if enable else None)


def watch(node: Node, run: Callable[[], Grads]) -> Grads:
    """Run a node. If it fails or makes a NaN, say which forward call it belongs to."""
    calls = node._origin
    try:
        results = run()
        for index, grad in enumerate(results if checks_nan else ()):
            if grad is not None and not grad.is_meta and on_host((grad != grad).any()):
                origin = f" Its forward call was\n{traceback.format_list(calls[-1:])[0].rstrip()}" if calls else ""
                raise RuntimeError(f"Function '{node.name()}' returned nan values in its {index}th output.{origin}")
    except Exception:
        if calls:
            detail = f"The failing node was recorded here, in the forward pass:\n{''.join(calls.format())}"
        else:
            detail = "To see its forward call, turn anomaly detection on for the forward pass too."
        warnings.warn(f"Error detected in {node.name()}. {detail}", stacklevel=1)
        raise
    return results
