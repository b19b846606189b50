"""Keeps a cell's work and errors in that cell."""

from __future__ import annotations

import contextlib
import linecache
import re
import sys
from collections.abc import Iterator
from typing import Any

from clorch._runtime.execute import hot
from clorch._runtime.record.threads import this_thread
from clorch._tools.launcher.tracebacks import hide_internal_frames

# Work is booked to the innermost line outside clorch. Without this one, `explain()` would name a line of IPython's.
_END_OF_CELL = compile("run_pending()", "<end of a cell>", "exec")
_SOURCE_LINE = re.compile(r'File "(.+)", line (\d+), in \S+')


def place(shell: Any, file: str, line: int) -> str | None:
    """A line of a cell as IPython's tracebacks name it, or None if the file is not a cell."""
    name = shell.compile.format_code_name(file)
    return name and f"{' '.join(name)}, line {line}"


def _run_pending() -> None:
    for pending in list(this_thread().segments.values()):
        if not pending.sealed:
            pending.run()
    hot.wait()


def _finish_cell() -> None:
    try:
        exec(_END_OF_CELL, {"run_pending": _run_pending})
    except Exception as error:
        here: Any = error.__traceback__
        here.tb_next = here.tb_next.tb_next  # That line has no source to show.
        raise


def _set_pending_aside() -> None:
    """Interrupted work waits until a value of it is needed. Otherwise the next cell would take it up again."""
    for pending in this_thread().segments.values():
        pending.sealed = True


@contextlib.contextmanager
def finishing_work(shell: Any) -> Iterator[None]:
    show_result = shell.display_trap.hook

    def finish_then_show(value: Any) -> None:
        _finish_cell()  # IPython would not count an error from the value's `repr` as a failure of the cell.
        show_result(value)

    def after_cell(result: Any) -> None:
        if result is None or isinstance(result.error_before_exec or result.error_in_exec, KeyboardInterrupt):
            _set_pending_aside()
            return
        try:
            _finish_cell()
        except (Exception, KeyboardInterrupt) as error:
            result.error_in_exec = error
            shell.last_execution_succeeded = False
            shell.showtraceback()

    with _replacing(shell.display_trap, "hook", finish_then_show):
        shell.events.register("post_run_cell", after_cell)
        yield
        shell.events.unregister("post_run_cell", after_cell)


@contextlib.contextmanager
def shortening_tracebacks(shell: Any) -> Iterator[None]:
    show = shell.showtraceback

    def show_shortened(exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        error = (exc_tuple or sys.exc_info())[1]
        if error is not None:
            hide_internal_frames(error)
            _name_cells(shell, error)
            exc_tuple = type(error), error, error.__traceback__
        show(exc_tuple, *args, **kwargs)

    with _replacing(shell, "showtraceback", show_shortened):
        yield


def _name_cells(shell: Any, error: BaseException) -> None:
    """A late error names the line that caused it, by a temporary file that means nothing to the user."""

    def named(found: re.Match[str]) -> str:
        file, line = found[1], int(found[2])
        cell = place(shell, file, line)
        return f"{cell}: {linecache.getline(file, line).strip()}" if cell else found[0]

    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (_SOURCE_LINE.sub(named, error.args[0]),)


@contextlib.contextmanager
def _replacing(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    yield
    setattr(owner, name, original)
