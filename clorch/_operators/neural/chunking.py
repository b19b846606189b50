"""The options of `linear_cross_entropy`."""

from __future__ import annotations

import dataclasses
import re

from clorch._operators.toolkit import dtypes


@dataclasses.dataclass(frozen=True, slots=True)
class LinearCrossEntropyOptions:
    """How PyTorch splits the batch to save memory.

    clorch computes all logits at once, which gives the same loss and saves no memory. It keeps the graph as any op
    does. Half types accumulate in float32, unless `acc_dtype` names the input's own dtype.
    """

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: str = "auto"
    acc_dtype: dtypes.dtype | None = None

    def __post_init__(self) -> None:
        size, method = self.batch_chunk_size, self.chunking_method
        if size is not None and (not isinstance(size, int) or size <= 0):
            raise ValueError(f"batch_chunk_size must be a positive int or None, not {size!r}")
        if method is not None and not re.fullmatch(r"auto|aspect_ratio(:0*[1-9]\d*)?", method):
            raise ValueError(
                f"chunking_method must be 'auto', 'aspect_ratio', 'aspect_ratio:N' or None, not {method!r}"
            )
        if self.acc_policy not in ("accurate", "balanced", "compact", "auto"):
            raise ValueError(f"acc_policy must be 'accurate', 'balanced', 'compact' or 'auto', not {self.acc_policy!r}")
        if self.acc_dtype not in (None, dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64):
            raise ValueError(f"acc_dtype must be a floating point dtype or None, not {self.acc_dtype!r}")


def accumulation_dtype(options: LinearCrossEntropyOptions, dtype: dtypes.dtype) -> dtypes.dtype:
    if options.acc_dtype not in (None, dtype, dtypes.widened(dtype)):
        raise RuntimeError(f"linear_cross_entropy cannot accumulate {dtype} inputs in {options.acc_dtype}")
    return options.acc_dtype or dtypes.widened(dtype)
