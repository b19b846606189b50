"""The handle that an asynchronous call returns."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from clorch._core.tensor.base import Tensor
from clorch.futures import Future

__all__ = ["Work"]


class Work:
    """A collective has finished by the time that its handle is returned."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors = list(tensors)

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return True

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
