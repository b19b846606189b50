"""Hooks that average gradients, as they are or in half precision. A `process_group` of None is the default group."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import dtypes
from clorch.distributed._bucket import GradBucket
from clorch.distributed._groups import ProcessGroup, get_world_size
from clorch.distributed._reductions import all_reduce
from clorch.distributed._work import Work
from clorch.futures import Future

__all__ = [
    "allreduce_hook",
    "bf16_compress_hook",
    "bf16_compress_wrapper",
    "fp16_compress_hook",
    "fp16_compress_wrapper",
]

_Hook = Callable[[Any, GradBucket], Future[Tensor]]


def allreduce_hook(process_group: ProcessGroup | None, bucket: GradBucket) -> Future[Tensor]:
    """What happens without a hook."""
    share = bucket.buffer().div_(get_world_size(process_group))
    all_reduce(share, group=process_group)
    return Work([share]).get_future().then(lambda done: done.value()[0])


def _compressed(hook: _Hook, dtype: dtypes.dtype) -> _Hook:
    def compressing_hook(state: Any, bucket: GradBucket) -> Future[Tensor]:
        original = bucket.buffer()
        bucket.set_buffer(original.to(dtype))
        return hook(state, bucket).then(lambda done: original.copy_(done.value()))

    return compressing_hook


def fp16_compress_wrapper(hook: _Hook) -> _Hook:
    """`hook`, on gradients that are rounded to float16."""
    return _compressed(hook, dtypes.float16)


def bf16_compress_wrapper(hook: _Hook) -> _Hook:
    """`hook`, on gradients that are rounded to bfloat16."""
    return _compressed(hook, dtypes.bfloat16)


def fp16_compress_hook(process_group: ProcessGroup | None, bucket: GradBucket) -> Future[Tensor]:
    return fp16_compress_wrapper(allreduce_hook)(process_group, bucket)


def bf16_compress_hook(process_group: ProcessGroup | None, bucket: GradBucket) -> Future[Tensor]:
    return bf16_compress_wrapper(allreduce_hook)(process_group, bucket)
