"""How a custom Function's `jvp` and `vmap` are called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from clorch._core.support.trees import pytrees
from clorch._core.tape.graph import is_differentiable
from clorch._core.tensor.base import Tensor
from clorch._core.transforms import batches, tangents
from clorch._runtime.record.batching import Level
from clorch._runtime.record.threads import hiding
from clorch.autograd._context import FunctionCtx


class VmapInfo(NamedTuple):
    batch_size: int
    randomness: str


def batching_level(args: Sequence[Any]) -> Level | None:
    """The innermost `vmap` that maps over one of the arguments."""
    tensors = [leaf for leaf in pytrees.leaves(args) if isinstance(leaf, Tensor)]
    levels = reversed(batches.running_levels())
    return next((level for level in levels if any(batches.varies(tensor, level) for tensor in tensors)), None)


def by_vmap_rule(function: Any, level: Level, *args: Any) -> Any:
    def dim_of(leaf: Any) -> int | None:
        return 0 if isinstance(leaf, Tensor) and batches.varies(leaf, level) else None

    wholes = pytrees.mapped(lambda leaf: leaf if dim_of(leaf) is None else batches.leave(leaf, level), args)
    with hiding(level):
        returned = function.vmap(VmapInfo(level.size, level.randomness), pytrees.mapped(dim_of, args), *wholes)
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise RuntimeError(f"{function.__name__}.vmap must return two things: the output and its out_dims")
    try:
        pairs = zip(pytrees.leaves(returned[0]), pytrees.spread(returned[1], returned[0]), strict=True)
    except ValueError as error:
        raise RuntimeError(f"The out_dims of {function.__name__}.vmap do not fit its output: {error}") from None
    examples = [leaf if dim is None else batches.enter(leaf.movedim(dim, 0), level) for leaf, dim in pairs]
    return pytrees.refilled(returned[0], examples)


def add_tangents(
    function: Any, ctx: FunctionCtx, args: Sequence[Any], made: Sequence[Any], outputs: Sequence[Any]
) -> None:
    """Give the outputs what `jvp` returns for them. `made` is what `forward` returned in their place."""
    for level in tangents.each_level():
        given = [tangents.tangent_of(arg, level) for arg in args]
        if all(tangent is None for tangent in given):
            continue
        seeds = [
            _zeros_for(arg) if seed is None and ctx.materialize_grads else seed
            for arg, seed in zip(args, given, strict=True)
        ]
        versions = [None if tangent is None else _version_of(tangent) for tangent in given]
        returned = function.jvp(ctx, *seeds)
        found = returned if isinstance(returned, tuple) else (returned,)
        if len(found) != len(outputs):
            raise RuntimeError(f"jvp returned {len(found)} tangents for {len(outputs)} outputs")
        for position, (output, tangent) in enumerate(zip(outputs, found, strict=True)):
            if tangent is None:
                continue
            if not _has_derivative(output) or any(made[position] is each for each in ctx.non_differentiable):
                raise RuntimeError(f"Output {position} is not differentiable, so jvp must return None for it")
            tangents.require_fitting(output, tangent)
            if not any(output is each for each in ctx.dirty_tensors):
                _add_tangent(output, level, tangent)
                continue
            for arg, earlier, version in zip(args, given, versions, strict=True):
                if (
                    arg is output
                    and earlier is not None
                    and (tangent is not earlier or _version_of(tangent) == version)
                ):
                    raise RuntimeError("forward wrote to an input, so jvp must write to its tangent, and return that")
            tangents.set_tangent(output, level, tangent)


def _has_derivative(item: Any) -> bool:
    return isinstance(item, Tensor) and is_differentiable(item.dtype)


def _zeros_for(arg: Any) -> Any:
    return arg.new_zeros(arg.shape) if _has_derivative(arg) else None


def _version_of(tensor: Tensor) -> int | None:
    return tensor._counter[0] if tensor._counter else None


def _add_tangent(output: Tensor, level: tangents.DualLevel, tangent: Tensor) -> None:
    shared = tangents.tangent_of(output, level)
    if shared is None:
        tangents.set_tangent(output, level, tangents.copied(tangent))
    elif shared._storage is not tangent._storage or tangent._base is None:
        raise RuntimeError("forward returned an input or a view of one, so jvp must return that view of its tangent")
