"""`vmap`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.support.trees import pytrees
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached
from clorch._core.transforms import batches
from clorch._operators.joining import cat
from clorch._runtime.record.batching import Level
from clorch._runtime.record.threads import this_thread, transformed_by
from clorch.autograd.grad_mode import set_grad_enabled


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that applies `func` to every slice of its arguments along `in_dims` at once."""
    if randomness not in ("error", "different", "same"):
        raise RuntimeError(f"vmap: randomness takes 'error', 'different' or 'same', not {randomness}")
    if chunk_size is not None and chunk_size <= 0:
        raise ValueError(f"vmap: chunk_size takes None or a positive int, not {chunk_size}")

    @functools.wraps(func)
    def batched(*args: Any, **kwargs: Any) -> Any:
        dims = pytrees.spread(in_dims, args)
        inputs = [_batch_first(leaf, dim) for leaf, dim in zip(pytrees.leaves(args), dims, strict=True)]
        sizes = {len(leaf) for leaf, dim in zip(inputs, dims, strict=True) if dim is not None}
        if len(sizes) != 1:
            raise ValueError(
                f"vmap: Expected tensors to map over, of one size in that dimension, but got {sorted(sizes)}"
            )
        size = sizes.pop()
        # Chunks would each draw anew, and the examples must share one draw.
        step = max(size if chunk_size is None or randomness == "same" else chunk_size, 1)
        chunks = []
        for start in range(0, max(size, 1), step):
            level = Level(min(step, size - start), randomness)
            parts = [None if dim is None else x[start : start + step] for x, dim in zip(inputs, dims, strict=True)]
            mapped = [part if part is None else _Mapped(part, level) for part in parts]
            chunk = [x if each is None else each.example for x, each in zip(inputs, mapped, strict=True)]
            chunks.append(_run(level, functools.partial(func, **kwargs), pytrees.refilled(args, chunk), out_dims))
            for each in filter(None, mapped):
                each.write_back()
        joined = zip(_out_dims(out_dims, chunks[0]), *map(pytrees.leaves, chunks), strict=True)
        return pytrees.refilled(chunks[0], [_joined(parts, dim) for dim, *parts in joined])

    return batched


def debug_unwrap(tensor: Tensor, *, recurse: bool = True) -> Tensor:
    """All the examples that a tensor under `vmap` stands for, so that they can be printed."""
    levels = [level for level in reversed(batches.running_levels()) if batches.varies(tensor, level)]
    return functools.reduce(batches.leave, levels if recurse else levels[:1], tensor)


class _Mapped:
    """An argument, and the example that stands for it in the function."""

    def __init__(self, whole: Tensor, level: Level) -> None:
        self.whole, self.level, self.example = whole, level, batches.enter(whole, level)
        self.window, self.value, self.node = detached(self.example), self.example._storage.value, self.example._node

    def write_back(self) -> None:
        if self.window._storage.value is self.value:
            return
        has_history = self.example._node is not self.node and self.example._layout is self.window._layout
        with set_grad_enabled(this_thread().grad and has_history):
            self.whole.copy_(batches.leave(self.example if has_history else self.window, self.level))


def _batch_first(leaf: Any, dim: Any) -> Any:
    if dim is None:
        return leaf
    if not isinstance(leaf, Tensor):
        raise ValueError(f"vmap: Got in_dim={dim} for an input of type {type(leaf)}. Use None for what is no tensor")
    if not isinstance(dim, int) or not -leaf.ndim <= dim < leaf.ndim:
        raise ValueError(f"vmap: Got in_dim={dim} for a tensor of {leaf.ndim} dimensions")
    return leaf.movedim(dim, 0) if dim else leaf


def _out_dims(out_dims: Any, outputs: Any) -> list[Any]:
    return pytrees.spread(
        out_dims, (outputs,) if isinstance(outputs, Tensor) and isinstance(out_dims, tuple) else outputs
    )


def _joined(parts: Sequence[Any], dim: int | None) -> Any:
    if dim is None:
        return parts[0]
    whole = parts[0] if len(parts) == 1 else cat(parts)
    return whole.movedim(0, dim) if dim else whole


def _run(level: Level, func: Callable[..., Any], args: Sequence[Any], out_dims: Any) -> Any:
    """The results, with the batch as their first dimension."""
    try:
        with transformed_by(level):
            results = _gathered(func(*args), out_dims, level)
    finally:
        level.running = False
        outer_tensors = list(level.overwritten.items())
        for storage, state in outer_tensors:
            storage.restore(state)
    if outer_tensors:
        raise RuntimeError(
            "vmap: a result for each example was written in place to a tensor that all examples share, such as "
            "BatchNorm's running statistics. Use an out-of-place op, or map over that tensor too"
        )
    return results


def _gathered(outputs: Any, out_dims: Any, level: Level) -> Any:
    results = []
    for output, dim in zip(pytrees.leaves(outputs), _out_dims(out_dims, outputs), strict=True):
        if dim is None and isinstance(output, Tensor) and batches.varies(output, level):
            raise ValueError("vmap: an output that differs between examples cannot have out_dim None")
        if dim is not None and not isinstance(output, Tensor):
            raise ValueError(
                f"vmap: the function must only return Tensors, got {type(output)}. Use None as its out_dim"
            )
        results.append(output if dim is None else batches.leave(output, level))
    return pytrees.refilled(outputs, results)
