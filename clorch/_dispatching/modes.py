"""Dispatch modes on the thread's stack, and the blocks that put them aside."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from clorch._runtime.record.threads import Dispatcher, hiding, this_thread


class Mode(Dispatcher):
    """A `TorchDispatchMode` on the stack."""

    def __init__(self, handler: Any) -> None:
        self.handler = handler

    def take_over(self, entry: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from clorch._dispatching.translation import dispatched  # It is built on this module.

        return dispatched(entry, args, kwargs)


def entered() -> list[Mode]:
    """The innermost comes last."""
    return [each for each in this_thread().transforms if isinstance(each, Mode)]


@contextlib.contextmanager
def no_dispatch() -> Iterator[None]:
    """Within the block, neither a mode nor a subclass gets an operator."""
    state = this_thread()
    previous, state.subclasses_dispatch = state.subclasses_dispatch, False
    try:
        with hiding(*entered()):
            yield
    finally:
        state.subclasses_dispatch = previous
