"""The wrapper of the first FSDP, which libraries import in order to test for it."""

from __future__ import annotations

from typing import Any

from clorch._core.missing import missing_names
from clorch.nn.modules.module import Module

__all__ = ["FullyShardedDataParallel"]
__getattr__ = missing_names(__name__)


class FullyShardedDataParallel(Module):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("clorch has no FullyShardedDataParallel. Use torch.distributed.fsdp.fully_shard")
