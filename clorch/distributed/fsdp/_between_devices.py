"""Parameters as ordinary tensors whose arrays are divided over this process's devices, which share one batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tape.graph import Grads
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached, value_of, wrap
from clorch._core.transforms.spreading import divided
from clorch._runtime.ir import dtypes
from clorch._runtime.memory.spread_values import constrained
from clorch._runtime.record.recomputation import fenced
from clorch.distributed.device_mesh import DeviceMesh
from clorch.distributed.fsdp._placings import gathered_placing, is_sharded_over, sharded_placing
from clorch.distributed.fsdp._unit import as_floats
from clorch.distributed.tensor._on_devices import keep_divided, sharding_of
from clorch.distributed.tensor._placing import Placing, placing_of, replicated_on
from clorch.distributed.tensor.placement_types import Shard
from clorch.nn.parameter import Parameter
from clorch.optim._sharding import spread_like
from clorch.optim.optimizer import Optimizer, register_optimizer_step_post_hook


class BetweenDevices:
    """Gathering and reducing are constraints inside the step's program, for which XLA adds the collectives."""

    prefetches = False

    def __init__(self, mesh: DeviceMesh, choose_dim: Callable[[Any], int]) -> None:
        self.mesh, self.choose_dim, self.device = mesh, choose_dim, mesh._device()
        _cover_optimizers()

    def sharded(self, parameter: Tensor) -> Tensor:
        if parameter._placing is not None and not is_sharded_over(self.mesh, parameter):
            parameter = Parameter(self._placing(parameter).holding(parameter), parameter.requires_grad)
        was_moved_away = hasattr(parameter, "_is_taken_by_fsdp") and parameter.device is not self.device
        if parameter.is_meta or was_moved_away:
            return parameter
        if parameter.device is not self.device or parameter._layout is not parameter._storage.layout:
            parameter.data = parameter.data.to(self.device).clone()
        keep_divided(parameter, parameter._placing or self._placing(parameter))
        return parameter

    def _placing(self, parameter: Tensor) -> Placing:
        """JAX divides only evenly, so another dimension may have to stand in for the chosen one."""
        placings = [
            sharded_placing(self.mesh, parameter, dim) for dim in (self.choose_dim(parameter), *range(parameter.ndim))
        ]
        return next(filter(Placing.is_even, placings), placings[0])

    def gathered(self, shards: Sequence[Tensor], dtype: dtypes.dtype | None) -> list[Tensor]:
        # Without the fence, XLA would gather everything at the start of the step, and keep it to the end.
        values = fenced([value_of(as_floats(detached(shard), dtype).to(self.device)) for shard in shards])
        parts = [constrained(value, self._sharding(shard)) for shard, value in zip(shards, values, strict=True)]
        return [wrap(constrained(part, self._gathered(shard))) for shard, part in zip(shards, parts, strict=True)]

    def _gathered(self, shard: Tensor) -> Any:
        return sharding_of(gathered_placing(self.mesh, shard) or replicated_on(self.mesh, shard.shape))

    def _sharding(self, shard: Tensor) -> Any:
        return shard._storage.sharding or self._gathered(shard)

    def reduced(self, shards: Sequence[Tensor], grads: Grads, dtype: dtypes.dtype | None) -> Callable[[], Grads]:
        results = [
            None if grad is None else self._divided(shard, grad) for shard, grad in zip(shards, grads, strict=True)
        ]
        return lambda: results

    def _divided(self, shard: Tensor, grad: Tensor) -> Any:
        if shard._placing is not None:  # Or XLA would gather the batch for an embedding's gradient.
            grad = divided(grad, self._gathered(shard))
        part = divided(grad, self._sharding(shard)).to(shard.device, shard.dtype)
        return part if shard._placing is None else shard._placing.holding(part)

    def as_input(self, tensor: Tensor) -> Tensor:
        tensor = tensor.to(self.device)
        if tensor._placing is not None or not tensor.numel() or not tensor.ndim or len(tensor) % self.mesh.size():
            return tensor
        return divided(tensor, sharding_of(placing_of(self.mesh, (Shard(0),) * self.mesh.ndim, tuple(tensor.shape))))


def _spread_state(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    """For state that a script's own optimizer made."""
    for parameter, state in getattr(optimizer, "state", {}).items():
        if isinstance(parameter, Tensor) and isinstance(state, dict):
            for item in state.values():
                if isinstance(item, Tensor):
                    spread_like(parameter, item)


@functools.cache
def _cover_optimizers() -> None:
    register_optimizer_step_post_hook(_spread_state)
