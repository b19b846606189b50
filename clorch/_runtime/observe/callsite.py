"""Tells users' code from ours."""

from __future__ import annotations

import os
import sys
import warnings
from pathlib import Path
from types import FrameType

# In a traceback, compiled code names its file from the package on.
_PACKAGE = (str(Path(__file__).parents[2]) + os.sep, "clorch/_")


def is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PACKAGE)


def user_frame() -> FrameType:
    """The innermost frame outside clorch."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def user_line() -> str:
    """That frame's line, as a traceback names it."""
    frame = user_frame()
    return f'  File "{frame.f_code.co_filename}", line {frame.f_lineno}, in {frame.f_code.co_name}'


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line. A fixed `stacklevel` would miss it, since compiled code has no frames."""
    frame, level = sys._getframe(), 1
    while is_ours(frame) and frame.f_back is not None:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
