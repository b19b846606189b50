"""The wrapper of the first FSDP, which libraries import in order to test for it."""

from __future__ import annotations

from clorch._core.support.missing import missing_names
from clorch._core.support.refusals import Refused

__all__ = ["FullyShardedDataParallel"]
__getattr__ = missing_names(__name__)


class FullyShardedDataParallel(Refused, reason="clorch has only the second FSDP. Use fully_shard"):
    pass
