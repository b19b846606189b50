"""The ways between a DTensor and this process's plain part of it, and how gradients go back along them.

A DTensor's gradient is a DTensor, and is that of the whole. It is divided as its tensor is, but may be Partial.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tape.graph import Closure, attach, edge_of, is_differentiable
from clorch._core.tape.node import named
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached, value_of
from clorch._core.transforms.tangents import is_dual
from clorch._runtime.ir import dtypes
from clorch._runtime.record.threads import this_thread
from clorch.distributed.tensor import _on_devices
from clorch.distributed.tensor._moves import moved
from clorch.distributed.tensor._placing import REPLICATE, SUM, Placing, replicated_on


class Passage:
    """Lets a Partial gradient through an op that every rank of `mesh_dims` repeats, since a pullback is linear."""

    def __init__(self, mesh_dims: Sequence[int]) -> None:
        self.mesh_dims = mesh_dims
        self.in_use: Sequence[int] = ()

    def admit(self, grad: Placing) -> None:
        if this_thread().grad:  # Later passes will reach the operands by other ways too.
            self.mesh_dims = ()
        self.in_use = [mesh_dim for mesh_dim in self.mesh_dims if grad.placements[mesh_dim] == SUM]

    def applied_to(self, placing: Placing) -> Placing:
        if not self.in_use:
            return placing
        return placing.with_placements(
            [SUM if at in self.in_use else each for at, each in enumerate(placing.placements)]
        )


def linked(result: Any, source: Tensor, node: str, backward: Callable[[Any], Tensor]) -> Any:
    state = this_thread()
    if state.levels and is_dual(source):
        raise NotImplementedError("Forward mode does not pass through a DTensor")
    if state.grad and is_differentiable(result.dtype) and (edge := edge_of(source)) is not None:
        attach(result, named(Closure, node)(edge, backward))
    return result


def part_of(
    tensor: Any, wanted: Placing | None = None, gradient: Placing | None = None, passage: Passage | None = None
) -> Any:
    """What this process holds once it is placed as `wanted`. The gradient of that is a part placed as `gradient`."""
    bring_up_to_date(tensor)
    source = tensor._placing
    wanted = wanted or source
    part = detached(tensor) if wanted is source else moved(tensor, source, wanted)

    def backward(grad: Tensor) -> Any:
        placing = gradient or wanted.completed
        return fitted(from_part(grad, placing if passage is None else passage.applied_to(placing), wanted), source)

    return linked(part, tensor, "ToLocalBackward", backward)


def from_part(part: Tensor, placing: Placing, gradient: Placing | None = None, passage: Passage | None = None) -> Any:
    """The gradient of `part` will be this process's part of the DTensor's, once that is placed as `gradient`."""
    return follow(placing.holding(part), part, gradient, passage)


def follow(tensor: Any, part: Tensor, gradient: Placing | None = None, passage: Passage | None = None) -> Any:
    """Give `tensor` the history of its plain part."""
    placing = tensor._placing

    def backward(grad: Tensor) -> Any:
        grad, wanted = _as_dtensor(grad, placing), gradient or placing.completed
        if passage is not None:
            passage.admit(grad._placing)
            wanted = passage.applied_to(wanted)
        return part_of(grad, wanted, placing)

    return linked(tensor, part, "FromLocalBackward", backward)


def _as_dtensor(grad: Tensor, placing: Placing) -> Any:
    """Where the tape makes a gradient up from a tensor's layout, it makes a plain part."""
    return from_part(grad, placing.completed) if grad._placing is None else grad


def fitted(grad: Any, placing: Placing) -> Any:
    """As the gradient of a tensor that is placed so."""
    grad = _as_dtensor(grad, placing)
    given = grad._placing
    if given.splits == placing.splits:
        return grad
    pairs = zip(placing.completed.placements, given.placements, strict=True)
    kept = [theirs if own == REPLICATE and theirs.is_partial() else own for own, theirs in pairs]
    return redistributed(grad, given.with_placements(kept))


def redistributed(
    tensor: Any, placing: Placing, dtype: dtypes.dtype | None = None, gradient_dtype: dtypes.dtype | None = None
) -> Any:
    bring_up_to_date(tensor)
    source, own_dtype = tensor._placing, tensor.dtype
    result = placing.holding(moved(tensor if dtype is None else detached(tensor).to(dtype), source, placing))
    if placing == source:
        result._strides, result._origin = tensor._strides, tensor._origin if dtype is None else None

    def backward(grad: Tensor) -> Any:
        grad = redistributed(_as_dtensor(grad, placing), source.completed, gradient_dtype)
        return grad if grad.dtype is own_dtype else grad.to(own_dtype)

    return linked(result, tensor, "RedistributeBackward", backward)


def completed(tensor: Any) -> Any:
    """With its reductions carried out."""
    return redistributed(tensor, tensor._placing.completed) if tensor._placing.terms else tensor


def replicated(whole: Tensor, like: Any) -> Any:
    """A plain tensor that all ranks have, as a DTensor on the mesh of `like`. A DTensor stays as it is."""
    return from_part(whole, replicated_on(like._placing.mesh, whole.shape)) if whole._placing is None else whole


def from_whole(whole: Tensor, placing: Placing) -> Any:
    """Keep a copy of this process's part of a tensor that all ranks have."""
    if placing.mesh._is_local or not (placing.splits or placing.terms):
        part = detached(whole).clone()
    else:
        if not whole.is_meta:
            value_of(whole).computed()  # A slice of a pending value could come out as a view that keeps it alive.
        part = moved(whole, placing.whole, placing)
    if placing.mesh._is_local:
        _on_devices.keep_divided(part, placing)
    return linked(placing.holding(part), whole, "ShardBackward", lambda grad: grad.full_tensor())


def bring_up_to_date(tensor: Any) -> None:
    """For a view: catch up with the writes to what it views."""
    if tensor._origin is not None:
        tensor._origin.refresh()
    if tensor._viewed is not None and tensor._seen_version != tensor._counter[0] and this_thread().grad:
        tensor._seen_version = tensor._counter[0]
        follow(tensor, part_in_base(tensor))


def part_in_base(view: Any) -> Tensor:
    """The part of a view as a view of its base's part, so that the tape's own rules for views apply."""
    part = detached(view)
    part._base, part._node_version = part_of(view._viewed), -1
    return part
