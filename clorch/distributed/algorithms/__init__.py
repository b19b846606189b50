"""Training with uneven inputs, and hooks that replace the averaging of gradients."""

from clorch._core.support.missing import missing_names
from clorch.distributed.algorithms.join import Join, Joinable, JoinHook

__all__ = ["Join", "JoinHook", "Joinable"]
__getattr__ = missing_names(__name__, {"ddp_comm_hooks": "ddp_comm_hooks"})
