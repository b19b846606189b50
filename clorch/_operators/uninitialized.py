"""What the memory holds that PyTorch leaves unset: zeros, or under deterministic algorithms a value that stands out."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from clorch._core.settings.switches import fills_uninitialized_memory
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import over
from clorch._runtime.execute import policy
from clorch._runtime.ir import dtypes


def unset_value(dtype: dtypes.dtype) -> Any:
    if not (policy.deterministic and fills_uninitialized_memory()):
        return 0
    if dtype._category == dtypes.INTEGRAL:
        return int(np.iinfo(dtype._numpy).max)
    return True if dtype is dtypes.bool else math.nan


def fill_grown(tensor: Tensor, old_nbytes: int) -> None:
    """After a resize: the tensor's storage had `old_nbytes` before it."""
    start, stop = old_nbytes // tensor.itemsize, tensor._storage.layout.spec.nbytes // tensor.itemsize
    if start < stop and (value := unset_value(tensor.dtype)):
        over(tensor._storage, tensor._layout.restrided((stop - start,), (1,)), start).fill_(value)
