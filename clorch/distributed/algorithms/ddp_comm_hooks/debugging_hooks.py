"""A hook that shows what a step costs without communication."""

from __future__ import annotations

from typing import Any

from clorch._core.tensor.base import Tensor
from clorch.distributed._bucket import GradBucket
from clorch.futures import Future

__all__ = ["noop_hook"]


def noop_hook(_: Any, bucket: GradBucket) -> Future[Tensor]:
    """Each rank keeps its own gradients, so the replicas drift apart."""
    unchanged: Future[Tensor] = Future()
    unchanged.set_result(bucket.buffer())
    return unchanged
