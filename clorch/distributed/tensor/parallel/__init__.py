"""Tensor parallelism: each rank of a mesh holds, and computes with, a part of a layer's weights."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.distributed.tensor.parallel.api import parallelize_module
from clorch.distributed.tensor.parallel.loss import loss_parallel
from clorch.distributed.tensor.parallel.style import (
    ColwiseParallel,
    ParallelStyle,
    PrepareModuleInput,
    PrepareModuleInputOutput,
    PrepareModuleOutput,
    RowwiseParallel,
    SequenceParallel,
)

__all__ = [
    "ColwiseParallel",
    "ParallelStyle",
    "PrepareModuleInput",
    "PrepareModuleInputOutput",
    "PrepareModuleOutput",
    "RowwiseParallel",
    "SequenceParallel",
    "loss_parallel",
    "parallelize_module",
]

__getattr__ = _missing_names(__name__)
