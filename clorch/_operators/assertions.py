"""Assertions on data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from clorch._core.transforms.batches import running_levels
from clorch._operators.toolkit import Array, Tensor, composite, dtypes, op
from clorch._runtime.ir.limit import within
from clorch._runtime.record import capture, segment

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


def require(condition: Tensor, error: type[Exception], message: str, detailed: Callable[[], str] | None = None) -> None:
    """Raise `error` unless all of `condition` is true. It is read, on any device, unless that is impossible.

    `message` then becomes part of the program, so it must not vary between steps. `detailed` gives the message for a
    condition that was read, and may read tensors itself.
    """
    with segment.eagerly():
        holds = condition.all() if condition.dtype is dtypes.bool else condition.all().bool()
    if not holds._storage.is_on_host() and (holds.is_meta or running_levels() or capture.current() is not None):
        _asserted(holds, error, message)
    elif not holds:
        raise error(message if detailed is None else detailed())


@composite(name="_assert_async")
def _assert_async(input: Tensor, assert_msg: str = "The assertion failed: the tensor is zero") -> Any:
    if input.numel() != 1:
        raise RuntimeError(f"Boolean value of Tensor with {input.numel()} values is ambiguous")
    assert_true(input.bool(), assert_msg)
