"""How a factorization fails on its data."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._operators.toolkit import Array, Raw, Tensor, formats, op


class LinAlgError(RuntimeError):
    """A matrix is singular or not positive-definite, or an iteration on it did not converge."""

    __module__ = "clorch.linalg"


# `{info}` stands for the status of the first matrix that failed.
SINGULAR = "The diagonal element {info} is zero, so the input matrix is singular."


def _raise_on_failure(info: Array, name: str, message: str) -> None:
    failed = np.flatnonzero(info)
    if failed.size:
        element = f"(Batch element {failed[0]}): " if info.ndim else ""
        raise LinAlgError(f"{name}: {element}{message.format(info=info.flat[failed[0]])}")


@op(
    portable=True,
    strides=formats.like_input,
    gradient=lambda grad: grad,
    check=_raise_on_failure,
    node="LinalgCheckErrorsBackward0",
)
def _checked(input: Array, info: Raw, name: str, message: str) -> Array:
    return input


def checked(name: str, message: str, info: Tensor, *results: Tensor) -> Any:
    """`results`, unless a status in `info` is not zero."""
    guarded = tuple(_checked(result, info, name, message) for result in results)
    return guarded[0] if len(guarded) == 1 else guarded
