"""Takes clorch's frames out of tracebacks, so that what remains is the user's code."""

from __future__ import annotations

import os
from types import FrameType, TracebackType

from clorch._runtime.observe.callsite import is_ours

SETTING = "CLORCH_TRACEBACK"

# These are hidden where clorch called them, and shown where the user did.
_MACHINERY = {"contextlib", "functools", "importlib", "jax", "jaxlib", "ml_dtypes", "numpy", "optax", "runpy", "scipy"}


def hide_internal_frames(error: BaseException) -> bool:
    """Shorten the tracebacks of `error` and of all that is chained to it, unless CLORCH_TRACEBACK is `full`.

    Returns whether the frame that raised `error` is now hidden.
    """
    if os.environ.get(SETTING) == "full":
        return False
    before = _entries(error.__traceback__)
    waiting, seen = [error], {id(error)}
    while waiting:
        current = waiting.pop()
        current.__traceback__ = _shortened(current.__traceback__)
        members = current.exceptions if isinstance(current, BaseExceptionGroup) else ()
        for linked in (current.__cause__, current.__context__, *members):
            if linked is not None and id(linked) not in seen:
                seen.add(id(linked))
                waiting.append(linked)
    after = _entries(error.__traceback__)
    return bool(before) and (not after or after[-1].tb_frame is not before[-1].tb_frame)


def _entries(traceback: TracebackType | None) -> list[TracebackType]:
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    return entries


def _is_machinery(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _MACHINERY


def _shortened(traceback: TracebackType | None) -> TracebackType | None:
    kept, is_hidden = [], False
    for entry in _entries(traceback):
        is_hidden = is_ours(entry.tb_frame) or (is_hidden and _is_machinery(entry.tb_frame))
        if not is_hidden:
            kept.append(entry)
    rebuilt = None
    for entry in reversed(kept):
        rebuilt = TracebackType(rebuilt, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return rebuilt
