"""Ways to mix DTensors with code that was written for plain tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.support.missing import missing_names as _missing_names
from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch.distributed.device_mesh import DeviceMesh
from clorch.distributed.tensor._dispatch import implicit_replication
from clorch.distributed.tensor._dtensor import DTensor
from clorch.distributed.tensor.placement_types import Placement

__all__ = ["implicit_replication", "local_map"]
__getattr__ = _missing_names(__name__)


def local_map(
    func: Callable[..., Any] | None = None,
    out_placements: Any = None,
    in_placements: Sequence[Any] | None = None,
    in_grad_placements: Sequence[Any] | None = None,
    device_mesh: DeviceMesh | None = None,
    *,
    redistribute_inputs: bool = False,
) -> Callable[..., Any]:
    """A function that calls `func` on the parts of its DTensors, and makes DTensors of what that returns."""
    if func is None:
        settings = out_placements, in_placements, in_grad_placements, device_mesh
        return lambda func: local_map(func, *settings, redistribute_inputs=redistribute_inputs)

    def part(index: int, tensor: Any) -> Any:
        if not isinstance(tensor, DTensor):
            return tensor
        wanted = None if in_placements is None else in_placements[index]
        if wanted is not None and tuple(wanted) != tensor.placements:
            if not redistribute_inputs:
                raise ValueError(
                    f"Argument {index} is {tensor.placements}, not {wanted}. Pass redistribute_inputs=True"
                )
            tensor = tensor.redistribute(placements=wanted)
        return tensor.to_local(grad_placements=in_grad_placements and in_grad_placements[index])

    @functools.wraps(func)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves = trees.leaves(args)
        if in_placements is not None and len(in_placements) != len(leaves):
            raise AssertionError(f"There are {len(in_placements)} in_placements for {len(leaves)} arguments")
        meshes = [each.device_mesh for each in leaves if isinstance(each, DTensor)]
        result = func(*trees.refilled(args, [part(*pair) for pair in enumerate(leaves)]), **kwargs)
        if not meshes:
            return result
        has_one = out_placements is None or isinstance(out_placements[0], Placement)
        pairs = zip(trees.leaves(result), [out_placements] if has_one else out_placements, strict=True)
        mesh = device_mesh or meshes[0]
        return trees.refilled(
            result, [DTensor.from_local(x, mesh, at) if isinstance(x, Tensor) else x for x, at in pairs]
        )

    return mapped
