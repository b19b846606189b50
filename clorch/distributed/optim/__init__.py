"""Optimizers whose state is divided between ranks."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.distributed.optim.zero_redundancy_optimizer import ZeroRedundancyOptimizer

__all__ = ["ZeroRedundancyOptimizer"]

__getattr__ = _missing_names(__name__)
