"""`%load_ext clorch`. IPython finds an extension by these two functions."""

from __future__ import annotations

import contextlib
from typing import Any

from clorch._tools.launcher import install
from clorch._tools.notebook import cells, display

__all__ = ["load_ipython_extension", "unload_ipython_extension"]

_changes = contextlib.ExitStack()


def load_ipython_extension(ipython: Any) -> None:
    """Make `import torch` give clorch, finish each cell's work in that cell, and display clorch's objects as HTML."""
    from IPython.core.error import UsageError

    try:
        install()
    except RuntimeError:
        raise UsageError(
            "PyTorch is already imported, so `torch` cannot become clorch. "
            "Restart the kernel, and run `%load_ext clorch` before anything imports torch"
        ) from None
    _changes.enter_context(cells.finishing_work(ipython))
    _changes.enter_context(cells.shortening_tracebacks(ipython))
    _changes.enter_context(display.showing_html(ipython))


def unload_ipython_extension(ipython: Any) -> None:
    """Give the shell back as it was. `torch` stays clorch, since other modules may have imported it."""
    _changes.close()
