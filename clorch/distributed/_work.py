"""The handle that an asynchronous call returns."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from clorch._core.tensor.base import Tensor
from clorch.distributed._meeting import Arrival, store
from clorch.futures import Future

__all__ = ["Work"]


class Work:
    """A collective that writes `tensors`. Without an `arrival`, it has finished."""

    def __init__(self, tensors: Sequence[Tensor], arrival: Arrival | None = None) -> None:
        self._tensors, self._arrival = list(tensors), arrival

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._arrival is not None:
            self._arrival.launch.wait(timeout.total_seconds() if timeout else None)
            self._arrival.run()
        return True

    def is_completed(self) -> bool:
        return self._arrival is None or self._arrival.launch.has_ended()

    def is_success(self) -> bool:
        return self.wait()

    def result(self) -> list[Tensor]:
        self.wait()
        return self._tensors

    def get_future(self) -> Future[list[Tensor]]:
        """A future for `result()`."""
        future: Future[list[Tensor]] = Future()
        future.set_result(self.result())
        return future


def handle(async_op: bool, *tensors: Tensor) -> Work | None:
    return Work(tensors) if async_op else None


def delivered(async_op: bool, target: Tensor, result: Tensor) -> Work | None:
    """Write a result that may still be on its way. A call that fails leaves `target` as it was, unless `async_op`."""
    source = result._storage.value.source
    work = Work([target], source if isinstance(source, Arrival) else None)
    if not async_op:
        work.wait()
    store(target, result)
    return work if async_op else None
