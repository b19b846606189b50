"""Parameters as DTensors. Each rank has a batch of its own, and gradients are averaged."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tape import engine
from clorch._core.tape.graph import Grads
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached
from clorch._operators.factories import zeros
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.layout import Shape
from clorch._runtime.record import segment
from clorch.distributed import _exchanges, _lockstep
from clorch.distributed.device_mesh import DeviceMesh
from clorch.distributed.fsdp._placings import gathered_placing, is_sharded_over, sharded_placing
from clorch.distributed.fsdp._unit import as_floats
from clorch.distributed.tensor._parts import from_whole
from clorch.nn.parameter import Parameter

# Alike layers send vectors of one size, so only their numbers show that ranks have called different ones.
_serial_numbers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
# The shards whose replicas got the same gradients in the present backward pass.
_averaged: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def _keep_replicas_identical() -> None:
    _lockstep.hold_until_updated(id(_averaged), list(_averaged.values()))
    _averaged.clear()


class BetweenRanks:
    """The mesh's last dimension divides the parameters. A dimension before it holds replicas."""

    prefetches = True

    def __init__(self, mesh: DeviceMesh, choose_dim: Callable[[Any], int], offloads: bool) -> None:
        self.mesh, self.choose_dim, self.device = mesh, choose_dim, mesh._device()
        self.home = devices.CPU if offloads else self.device
        self.group = mesh.get_group(-1)
        self.replicas = mesh.get_group(0) if mesh.ndim > 1 else None
        self.name = f"sharded module {next(_serial_numbers.setdefault(self.group, itertools.count()))}"
        self.divisor: float = mesh.size()
        self.syncs_replicas = True
        # Sums over this rank's group that the replicas have yet to add up.
        self.unsynced: list[Tensor] = []

    def sharded(self, parameter: Tensor) -> Tensor:
        if is_sharded_over(self.mesh, parameter):
            return parameter
        dim, held = self.choose_dim(parameter), detached(parameter)
        placing = sharded_placing(self.mesh, parameter, dim)
        own = from_whole(held, sharded_placing(self.mesh, held, dim))
        shard = placing.holding(own)
        return Parameter(shard if shard.is_meta else shard.to(self.home), parameter.requires_grad)

    def _dims(self, shards: Sequence[Any]) -> list[int]:
        return [shard._placing.placements[self.mesh.ndim - 1].dim for shard in shards]

    def _gathered_shape(self, shard: Any) -> Shape:
        inner = gathered_placing(self.mesh, shard)
        shape: Shape = shard._placing.shape if inner is None else inner.own_shape
        return shape

    def gathered(self, shards: Sequence[Any], dtype: dtypes.dtype | None) -> list[Tensor]:
        segment.flush()  # Pending work still holds the parameters that were gathered last.
        parts = [as_floats(detached(shard), dtype).to(self.device) for shard in shards]
        shapes = [*map(self._gathered_shape, shards)]
        return _exchanges.gathered(self.group, f"the gathering of {self.name}", parts, shapes, self._dims(shards))

    def reduced(self, shards: Sequence[Any], grads: Grads, dtype: dtypes.dtype | None) -> Callable[[], Grads]:
        trained = [index for index, shard in enumerate(shards) if shard.requires_grad]
        if not trained:
            return lambda: [None] * len(shards)
        sums = self._summed([shards[index] for index in trained], [grads[index] for index in trained], dtype)
        return functools.partial(self._delivered, shards, trained, sums)

    def _summed(self, shards: Sequence[Any], grads: Grads, dtype: dtypes.dtype | None) -> list[Tensor]:
        """This rank's part of each gradient, and last a row that says which of them any rank had."""
        shares = [
            as_floats(zeros(self._gathered_shape(shard), dtype=shard.dtype, device=self.device), dtype)
            if grad is None
            else grad
            for shard, grad in zip(shards, grads, strict=True)
        ]
        flags = shares[0].new_tensor([[self.divisor * (grad is not None) for grad in grads]] * self.group.size())
        # Dividing first keeps a sum of half-precision gradients from overflowing.
        purpose, dims = f"the reduction of {self.name}", [*self._dims(shards), 0]
        return _exchanges.reduced_parts(self.group, purpose, [*shares, flags], dims, factor=1 / self.divisor)

    def _delivered(self, shards: Sequence[Any], trained: list[int], sums: list[Tensor]) -> Grads:
        results: list[Tensor | None] = [None] * len(shards)
        if self.replicas is not None:
            sums = [new + old for new, old in zip(sums, self.unsynced, strict=True)] if self.unsynced else sums
            self.unsynced = [] if self.syncs_replicas else sums
            if not self.syncs_replicas:
                return results
            sums = _exchanges.reduced(self.replicas, f"the averaging of {self.name}", sums)
            _averaged.update((id(shards[index]), shards[index]) for index in trained)
            engine.passes.afterwards[_keep_replicas_identical] = None
        for index, mean, is_used in zip(trained, sums[:-1], sums[-1].tolist()[0], strict=True):
            if is_used:
                results[index] = shards[index]._placing.holding(mean.to(shards[index].device, shards[index].dtype))
        return results

    def as_input(self, tensor: Tensor) -> Tensor:
        _lockstep.release(id(_averaged))
        moved: Tensor = tensor.to(self.device)
        return moved
