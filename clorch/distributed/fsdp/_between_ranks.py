"""Parameters as DTensors. Each rank has a batch of its own, and gradients are averaged."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tape import engine
from clorch._core.tape.graph import Grads
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached, value_of, wrap
from clorch._operators.factories import zeros
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.record import segment
from clorch.distributed import _lockstep
from clorch.distributed.device_mesh import DeviceMesh
from clorch.distributed.fsdp._unit import as_floats
from clorch.distributed.tensor import _exchanges
from clorch.distributed.tensor._dtensor import DTensor, from_part, from_whole
from clorch.distributed.tensor._placing import Placing
from clorch.distributed.tensor.placement_types import Replicate, Shard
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
        if isinstance(parameter, DTensor):
            if parameter.device_mesh != self.mesh or [at for at, _ in parameter._placing.splits] != [
                self.mesh.ndim - 1
            ]:
                raise NotImplementedError(
                    f"A parameter is {parameter.placements} on {parameter.device_mesh}, which is not a sharding over "
                    f"{self.mesh}. clorch has no tensor parallelism"
                )
            return parameter
        placements = [*[Replicate()] * (self.mesh.ndim - 1), Shard(self.choose_dim(parameter))]
        shard = from_whole(parameter.detach(), Placing.checked(self.mesh, placements, parameter.shape))
        return Parameter(shard if shard.is_meta else shard.to(self.home), parameter.requires_grad)

    def gathered(self, shards: Sequence[Any], dtype: dtypes.dtype | None) -> list[Tensor]:
        parts = [as_floats(detached(shard), dtype).to(self.device) for shard in shards]
        segment.flush()  # Pending work still holds the parameters that were gathered last.
        shapes = [shard._placing.shape for shard in shards]
        return _exchanges.gathered(self.group, f"the gathering of {self.name}", parts, shapes, _dims(shards))

    def reduced(self, shards: Sequence[Any], grads: Grads, dtype: dtypes.dtype | None) -> Grads:
        trained = [index for index, shard in enumerate(shards) if shard.requires_grad]
        results: list[Tensor | None] = [None] * len(shards)
        if not trained:
            return results
        sums = self._summed([shards[index] for index in trained], [grads[index] for index in trained], dtype)
        if self.replicas is not None:
            sums = [new + old for new, old in zip(sums, self.unsynced, strict=True)] if self.unsynced else sums
            self.unsynced = [] if self.syncs_replicas else sums
            if not self.syncs_replicas:
                return results
            sums = _exchanges.reduced(self.replicas, f"the averaging of {self.name}", sums, "SUM")
            _averaged.update((id(shards[index]), shards[index]) for index in trained)
            engine.passes.afterwards[_keep_replicas_identical] = None
        for index, mean, is_used in zip(trained, sums[:-1], sums[-1][0].tolist(), strict=True):
            if is_used:
                part = wrap(value_of(mean)).to(shards[index].device, shards[index].dtype)
                results[index] = from_part(part, shards[index]._placing)
        return results

    def _summed(self, shards: Sequence[Any], grads: Grads, dtype: dtypes.dtype | None) -> list[Tensor]:
        """This rank's part of each gradient, and last a row that says which of them any rank had."""
        # Dividing first keeps a sum of half-precision gradients from overflowing.
        shares = [
            as_floats(zeros(shard.shape, dtype=shard.dtype, device=self.device), dtype)
            if grad is None
            else grad / self.divisor
            for shard, grad in zip(shards, grads, strict=True)
        ]
        flags = shares[0].new_tensor([[grad is not None for grad in grads]] * self.group.size())
        purpose = f"the reduction of {self.name}"
        return _exchanges.summed_parts(self.group, purpose, [*shares, flags], [*_dims(shards), 0])

    def as_input(self, tensor: Tensor) -> Tensor:
        _lockstep.release(id(_averaged))
        moved: Tensor = tensor.to(self.device)
        return moved


def _dims(shards: Sequence[DTensor]) -> list[int]:
    return [shard._placing.splits[0][1] for shard in shards]
