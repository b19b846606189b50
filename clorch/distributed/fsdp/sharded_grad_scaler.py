"""Loss scaling where each rank holds a part of the gradients."""

from __future__ import annotations

from typing import Any

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch.amp.grad_scaler import GradScaler
from clorch.distributed import ReduceOp, all_reduce
from clorch.optim.optimizer import Optimizer

__getattr__ = missing_names(__name__)


class ShardedGradScaler(GradScaler):
    """An overflow on any rank of `process_group` makes all of them skip the step."""

    _unscales_float16 = True

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        backoff_factor: float = 0.5,
        growth_factor: float = 2.0,
        growth_interval: int = 2000,
        enabled: bool = True,
        process_group: Any = None,
    ) -> None:
        super().__init__(device, init_scale, growth_factor, backoff_factor, growth_interval, enabled)
        self.process_group = process_group

    def unscale_(self, optimizer: Optimizer) -> None:
        super().unscale_(optimizer)
        if self._enabled:
            progress, (scale, _) = self._progress[id(optimizer)], self._started("unscale_")
            finite: Tensor = scale.new_ones(()) if progress.finite is None else progress.finite.float()
            all_reduce(finite, ReduceOp.MIN, self.process_group)
            progress.finite = finite.bool()

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        # An optimizer that unscales for itself would look only at this rank's gradients.
        if self._enabled and id(optimizer) not in self._progress:
            self.unscale_(optimizer)
        return super().step(optimizer, *args, **kwargs)
