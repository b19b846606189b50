"""Brings nested state between its sharded form, its whole form and the ranks, one tensor at a time."""

from __future__ import annotations

from typing import Any

from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import empty
from clorch._runtime.ir import devices
from clorch.distributed import _groups
from clorch.distributed._movements import broadcast
from clorch.distributed._objects import broadcast_object_list
from clorch.distributed.tensor import DTensor
from clorch.optim._sharding import sharded_like


def exported(tree: Any, is_full: bool, on_cpu: bool) -> Any:
    """With both options, only rank 0 keeps anything."""
    is_kept = not (is_full and on_cpu and _groups.is_initialized() and _groups.get_rank())

    def export(tensor: Tensor) -> Tensor | None:
        tensor = tensor.detach()
        tensor = tensor.full_tensor() if is_full and isinstance(tensor, DTensor) else tensor
        return None if not is_kept else tensor.cpu() if on_cpu else tensor

    converted = trees.mapped_where(Tensor, export, tree)
    return converted if is_kept else {}


class Arrivals:
    """State to be loaded. With `from_rank0`, all ranks see rank 0's `tree`, and its tensors follow when asked for."""

    def __init__(self, tree: Any, from_rank0: bool) -> None:
        self.travels = from_rank0 and _groups.is_initialized()
        if self.travels:
            message = [trees.mapped_where(Tensor, _Awaited, tree) if not _groups.get_rank() else None]
            broadcast_object_list(message, 0)
            tree = message[0] if _groups.get_rank() else tree
        self.tree = tree

    def fitted(self, item: Any, like: Any) -> Any:
        """An entry of `tree`, with this rank's part of each tensor that has the shape of `like`."""

        def fit(leaf: Any) -> Any:
            if isinstance(leaf, _Awaited):
                leaf = empty(leaf.shape, dtype=leaf.dtype, device=devices.CPU)
            if self.travels and isinstance(leaf, Tensor):
                leaf = leaf.detach().cpu()
                broadcast(leaf, 0)
            return sharded_like(like, leaf) if isinstance(leaf, Tensor) and isinstance(like, Tensor) else leaf

        return trees.mapped(fit, item)


class _Awaited:
    def __init__(self, tensor: Tensor) -> None:
        self.shape, self.dtype = tuple(tensor.shape), tensor.dtype
