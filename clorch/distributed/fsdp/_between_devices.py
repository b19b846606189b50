"""Parameters as ordinary tensors whose arrays are divided over this process's devices, which share one batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tape.graph import Grads
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached, value_of, wrap
from clorch._core.transforms.spreading import divided
from clorch._runtime.execute import spreading
from clorch._runtime.ir import dtypes
from clorch._runtime.memory.spread_values import constrained
from clorch._runtime.record.recomputation import fenced
from clorch.distributed.device_mesh import DeviceMesh, _local_devices
from clorch.distributed.fsdp._unit import as_floats
from clorch.optim._sharding import spread_like
from clorch.optim.optimizer import Optimizer, register_optimizer_step_post_hook


class BetweenDevices:
    """Gathering and reducing are constraints inside the step's program, for which XLA adds the collectives."""

    def __init__(self, mesh: DeviceMesh, choose_dim: Callable[[Any], int]) -> None:
        present = _local_devices(mesh.device_type)
        self.mesh = spreading.mesh_of([present[index] for index in mesh._members.flat], mesh.size(-1))
        self.choose_dim, self.device, self.count = choose_dim, mesh._device(), mesh.size(-1)
        self.whole = spreading.whole_on(self.mesh)
        _cover_optimizers()

    def sharded(self, parameter: Tensor) -> Tensor:
        was_moved_away = hasattr(parameter, "_is_taken_by_fsdp") and parameter.device is not self.device
        if parameter.is_meta or was_moved_away:
            return parameter
        storage = parameter._storage
        if storage.sharding is not None and storage.sharding.mesh == self.mesh:
            storage.keep_spread(storage.sharding)
            return parameter
        # JAX divides only evenly, so another dimension may have to stand in for the chosen one.
        candidates = (self.choose_dim(parameter), *range(parameter.ndim))
        dims = [dim for dim in candidates if not parameter.size(dim) % self.count]
        if parameter.device is not self.device or parameter._layout is not storage.layout:
            parameter.data = parameter.data.to(self.device).clone()
        if dims and parameter.numel() and self.count > 1:
            parameter._storage.keep_spread(spreading.split_on(self.mesh, dims[0], spreading.SHARDS))
        return parameter

    def gathered(self, shards: Sequence[Tensor], dtype: dtypes.dtype | None) -> list[Tensor]:
        # Without the fence, XLA would gather everything at the start of the step, and keep it to the end.
        values = fenced([value_of(as_floats(detached(shard), dtype).to(self.device)) for shard in shards])
        parts = [constrained(value, self._sharding(shard)) for shard, value in zip(shards, values, strict=True)]
        return [wrap(constrained(part, self.whole)) for part in parts]

    def _sharding(self, shard: Tensor) -> Any:
        return shard._storage.sharding or self.whole

    def reduced(self, shards: Sequence[Tensor], grads: Grads, dtype: dtypes.dtype | None) -> Grads:
        pairs = zip(shards, grads, strict=True)
        return [None if grad is None else divided(grad, self._sharding(shard)).to(shard) for shard, grad in pairs]

    def as_input(self, tensor: Tensor) -> Tensor:
        tensor = tensor.to(self.device)
        if not tensor.numel() or not tensor.ndim or len(tensor) % self.mesh.size:
            return tensor
        return divided(tensor, spreading.split_on(self.mesh, 0))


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
