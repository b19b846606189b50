"""Results that may not exist yet. Collectives and communication hooks return them."""

from __future__ import annotations

import concurrent.futures
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from clorch._core.support.missing import missing_names
from clorch._runtime.ir.devices import DeviceLike, device

__all__ = ["Future", "collect_all", "wait_all"]

_T = TypeVar("_T")
_S = TypeVar("_S")


class Future(Generic[_T]):
    """Any thread may complete it, once. Callbacks run in that thread, or at once if it is complete already."""

    def __init__(self, *, devices: Sequence[DeviceLike] | None = None) -> None:
        # Work on a device is ordered without events, so the devices need only be valid.
        if any(device(each).index is None for each in devices or ()):
            raise ValueError(f"Each of a Future's devices needs an index, but they are {devices}")
        self._outcome: concurrent.futures.Future[_T] = concurrent.futures.Future()

    def done(self) -> bool:
        return self._outcome.done()

    def wait(self) -> _T:
        return self._outcome.result()

    def value(self) -> _T:
        """The result, without waiting."""
        if not self.done():
            raise RuntimeError("This Future has no value yet. Use wait()")
        return self.wait()

    def set_result(self, result: _T) -> None:
        self._complete(self._outcome.set_result, result)

    def set_exception(self, result: Exception) -> None:
        if not isinstance(result, Exception):
            raise AssertionError(f"set_exception takes an exception, not {result!r}")
        self._complete(self._outcome.set_exception, result)

    def _complete(self, setter: Callable[[Any], None], outcome: Any) -> None:
        try:
            setter(outcome)
        except concurrent.futures.InvalidStateError:
            raise RuntimeError("This Future is complete already") from None

    def add_done_callback(self, callback: Callable[[Future[_T]], Any]) -> None:
        """An error in `callback` is logged. Use `then` to receive it."""
        self._outcome.add_done_callback(lambda _: callback(self))

    def then(self, callback: Callable[[Future[_T]], _S]) -> Future[_S]:
        """A future for what `callback` returns when given this one, complete."""
        following: Future[_S] = Future()

        def follow(_: Future[_T]) -> None:
            try:
                result = callback(self)
            except Exception as cause:
                error = RuntimeError(f"A Future's callback raised {type(cause).__name__}: {cause}")
                error.__cause__ = cause
                following.set_exception(error)
            else:
                following.set_result(result)

        self.add_done_callback(follow)
        return following


def collect_all(futures: Sequence[Future[Any]]) -> Future[list[Future[Any]]]:
    """A future for the list itself, which is complete when all are, or fails with the first of them that does."""
    members = list(futures)
    whole: Future[list[Future[Any]]] = Future()
    pending = set(members)

    def note(member: Future[Any]) -> None:
        error = member._outcome.exception()
        if error is None:
            pending.discard(member)
        with contextlib.suppress(concurrent.futures.InvalidStateError):  # Another member has completed it.
            if error is not None:
                whole._outcome.set_exception(error)
            elif not pending:
                whole._outcome.set_result(members)

    for member in members:
        member.add_done_callback(note)
    if not members:
        whole.set_result(members)
    return whole


def wait_all(futures: Sequence[Future[Any]]) -> list[Any]:
    return [member.wait() for member in collect_all(futures).wait()]


__getattr__ = missing_names(__name__)
