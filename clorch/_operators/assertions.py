"""Assertions on data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._core.tensor.making import on_host
from clorch._core.transforms.batches import running_levels
from clorch._operators.toolkit import Array, Tensor, composite, op
from clorch._runtime.ir.limit import within
from clorch._runtime.record import capture, segment
from clorch._runtime.record.threads import this_thread

__all__ = ["_assert_async"]


@op(
    portable=True,
    differentiable=False,
    limits=lambda error, message: {"holds": within(1, 1, error, message)},
    shape=lambda holds_spec: holds_spec.shape,
)
def _asserted(holds: Array, error: type[Exception], message: str) -> Array:
    return holds


def assert_true(holds: Tensor, message: str) -> None:
    """For a condition that an accelerator need not wait for."""
    _asserted(holds, RuntimeError, message)


def known_elements(tensor: Tensor) -> Any:
    """Those of a plain tensor that is computed and on the host, as an array that must not be kept. Otherwise None."""
    is_known = (
        type(tensor) is Tensor and type(tensor._storage.value.data) is np.ndarray and not this_thread().transforms
    )
    return on_host(tensor) if is_known else None


def is_known_to_hold(condition: Tensor) -> bool:
    elements = known_elements(condition)
    return elements is not None and np.count_nonzero(elements) == elements.size


def require(condition: Tensor, error: type[Exception], message: str, detailed: Callable[[], str] | None = None) -> None:
    """Raise `error` unless all of `condition` is true. It is read, on any device, unless that is impossible.

    `message` then becomes part of the program, so it must not vary between steps. `detailed` gives the message for a
    condition that was read, and may read tensors itself.
    """
    if is_known_to_hold(condition):
        return
    with segment.eagerly():
        holds = condition.all().bool()
    if not holds._storage.is_on_host() and (holds.is_meta or running_levels() or capture.current() is not None):
        _asserted(holds, error, message)
    elif not holds:
        raise error(message if detailed is None else detailed())


@composite(name="_assert_async")
def _assert_async(input: Tensor, assert_msg: str = "The assertion failed: the tensor is zero") -> Any:
    if input.numel() != 1:
        raise RuntimeError(f"Boolean value of Tensor with {input.numel()} values is ambiguous")
    assert_true(input.bool(), assert_msg)
