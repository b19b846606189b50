"""The usual negative log likelihood in compiled loops: one label for each row, and a sum or a mean."""

from __future__ import annotations

import numpy as np

from clorch._operators.toolkit import Array, Loops, dtypes, loops
from clorch._runtime.ir.layout import Spec
from clorch._runtime.loops.arrays import FLOAT32, contiguous, empty

# A loop's numbers are float64.
_LARGEST_EXACT = 2**53


def _loss(input: Array, target: Array, ignore_index: int, reduction: str) -> Array:
    loss = empty(())
    loops.label_loss(loss, input, contiguous(target), ignore_index, reduction == "mean")
    return loss


def _gradient(grad: Array, input_spec: Spec, target: Array, ignore_index: int, reduction: str) -> Array:
    result = np.zeros(input_spec.shape, FLOAT32)
    loops.label_loss_gradient(result, grad, contiguous(target), ignore_index, reduction == "mean")
    return result


def _is_usual(
    input_spec: Spec,
    target_spec: Spec,
    weight_spec: Spec | None,
    smoothing_spec: Spec | None,
    ignore_index: int,
    reduction: str,
) -> bool:
    is_plain = weight_spec is None and smoothing_spec is None and abs(ignore_index) < _LARGEST_EXACT
    return is_plain and input_spec.ndim == 2 and target_spec.dtype is dtypes.int64 and reduction != "none"


LABEL_LOSS = Loops(_loss, _gradient, _is_usual)
