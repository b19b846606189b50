"""Hooks for `DistributedDataParallel.register_comm_hook`."""

from clorch._core.support.missing import missing_names
from clorch.distributed.algorithms.ddp_comm_hooks import debugging_hooks, default_hooks

__all__ = ["debugging_hooks", "default_hooks"]
__getattr__ = missing_names(__name__)
