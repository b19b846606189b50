"""Runs a small op on data that is already on the host, with no segment."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._core.dispatch.plan import Plan
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import wrap
from clorch._runtime.execute import cold
from clorch._runtime.memory.value import Value


def computed_now(plan: Plan, arrays: list[Any]) -> list[Tensor]:
    """`arrays` may alias storages, so a result that shares memory with one is copied."""
    for check, reads in plan.checks:
        cold.run_check(check, [arrays[index] for index in reads])
    results, outputs = cold.run_kernel(plan.kernel, arrays), []
    for index, layout in enumerate(plan.layouts):
        result = np.asarray(results[index])
        for array in arrays:
            if result is array or (result.base is not None and np.may_share_memory(result, array)):
                result = result.copy()
        outputs.append(wrap(Value(layout.spec, result), layout))
    return outputs
