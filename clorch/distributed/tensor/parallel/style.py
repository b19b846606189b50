"""The styles that a plan is made of."""

from clorch.distributed.tensor.parallel._base import ParallelStyle
from clorch.distributed.tensor.parallel._boundaries import (
    PrepareModuleInput,
    PrepareModuleInputOutput,
    PrepareModuleOutput,
)
from clorch.distributed.tensor.parallel._layers import ColwiseParallel, RowwiseParallel, SequenceParallel

__all__ = [
    "ColwiseParallel",
    "ParallelStyle",
    "PrepareModuleInput",
    "PrepareModuleInputOutput",
    "PrepareModuleOutput",
    "RowwiseParallel",
    "SequenceParallel",
]
