"""Cross entropy of logits that are sharded by class."""

from clorch.distributed.tensor._rules.neural import loss_parallel

__all__ = ["loss_parallel"]
