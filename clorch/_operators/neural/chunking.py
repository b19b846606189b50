"""The options of `linear_cross_entropy`."""

from __future__ import annotations

import dataclasses
import math
import re

from clorch._operators.toolkit import Tensor, dtypes


@dataclasses.dataclass(frozen=True, slots=True)
class LinearCrossEntropyOptions:
    """How `linear_cross_entropy` splits the batch, so that only one chunk's logits exist at a time.

    A chunk has `batch_chunk_size` rows. Or "aspect_ratio" gives its logits about as many elements as the input has,
    and "aspect_ratio:N" an Nth of that. "auto" yields to a size, and is otherwise "aspect_ratio:2", or "aspect_ratio"
    for half types on the CPU. With no size and no method the batch is one chunk, whose logits are saved as usual.

    Half types accumulate in float32, unless `acc_dtype` names the input's own dtype. Off the CPU a chunk's products
    take half operands, unless `acc_policy` is "accurate". The backward pass computes the logits again, so it can be
    repeated whatever `allow_retain_graph` says.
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


def rows_in_chunk(options: LinearCrossEntropyOptions, input: Tensor, classes: int) -> int:
    (rows, features), given, method = input.shape, options.batch_chunk_size, options.chunking_method
    if method is None or (method == "auto" and given is not None):
        return given or rows
    if method == "auto":
        parts = 1 if input.is_cpu and input.dtype.itemsize == 2 else 2
    else:
        parts = int(method.partition(":")[2] or 1)
    as_large_as_input = math.ceil(rows / math.ceil(classes / features))
    size = min(2 ** (as_large_as_input - 1).bit_length() // parts, rows)
    if given not in (None, size):
        raise ValueError(
            f"chunking_method={method!r} makes chunks of {size} rows here, but batch_chunk_size is {given}. "
            "Leave one of them out"
        )
    return max(size, 1)
