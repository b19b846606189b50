"""The collectives as `shard_map` programs. Each rank gives one vector, and gets its part of each result."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from clorch._runtime.ir.arrays import tracing
from clorch._runtime.ir.layout import Shape
from clorch._runtime.system.deferred import jax, jnp, lax
from clorch.distributed._clients import NEVER, lent_to

_AXIS = "ranks"
_NATIVE = {"SUM": "psum", "AVG": "pmean", "MIN": "pmin", "MAX": "pmax"}
_FOLDED = {"PRODUCT": operator.mul, "BAND": operator.and_, "BOR": operator.or_, "BXOR": operator.xor}

Body = Callable[..., Sequence[Any]]
# For each tensor that is put together: its shape, and the dimension along which the ranks' parts lie.
Wholes = Sequence[tuple[Shape, int]]


def _is_inexact(vector: Any) -> bool:
    return bool(jnp.issubdtype(vector.dtype, jnp.inexact))


def _as_bits(move: Callable[[Any], Any], vector: Any) -> Any:
    """XLA's CPU backend would send narrow floats as float32."""
    if not (_is_inexact(vector) and vector.dtype.itemsize < 4):
        return move(vector)
    bits = lax.bitcast_convert_type(vector, np.dtype(f"u{vector.dtype.itemsize}"))
    return lax.bitcast_convert_type(move(bits), vector.dtype)


def _swapped(vector: Any) -> Any:
    return _as_bits(lambda x: lax.ppermute(x, _AXIS, [(0, 1), (1, 0)]), vector)


def _reduced(vector: Any, op: str) -> Any:
    if op in _FOLDED:
        return functools.reduce(_FOLDED[op], list(lax.all_gather(vector, _AXIS)))
    if op == "SUM" and lax.axis_size(_AXIS) == 2:  # One exchange, where gloo's ring takes several.
        return vector + _swapped(vector)
    if op == "AVG" and not _is_inexact(vector):
        total = lax.psum(vector, _AXIS)
        return lax.div(total, jnp.full_like(total, lax.axis_size(_AXIS))).astype(vector.dtype)
    return getattr(lax, _NATIVE[op])(vector, _AXIS).astype(vector.dtype)


def in_pieces(vector: Any, shapes: Sequence[Shape] | None) -> list[Any]:
    """Each has at least one dimension, along which the ranks' results lie."""
    if shapes is None:
        return [vector]
    bounds = itertools.pairwise([0, *itertools.accumulate(map(math.prod, shapes))])
    return [vector[start:stop].reshape(shape or (1,)) for (start, stop), shape in zip(bounds, shapes, strict=True)]


def _joined(vector: Any, wholes: Wholes | None) -> list[Any]:
    """`vector` has one row for each rank, with its padded part of each of the wholes."""
    if wholes is None:
        return [vector]
    count, start, results = lax.axis_size(_AXIS), 0, []
    for shape, dim in wholes:
        before, length, after = shape[:dim], -(-shape[dim] // count), shape[dim + 1 :]
        width = math.prod((*before, length, *after))
        parts = vector.reshape(count, -1)[:, start : start + width].reshape(count, *before, length, *after)
        padded = jnp.moveaxis(parts, 0, dim).reshape(*before, count * length, *after)
        results.append(lax.slice_in_dim(padded, 0, shape[dim], axis=dim))
        start += width
    return results


def all_reduce(vector: Any, op: str, shapes: Sequence[Shape] | None = None) -> list[Any]:
    return in_pieces(_reduced(vector, op), shapes)


def reduce_scatter(vector: Any, op: str, shapes: Sequence[Shape] | None = None) -> list[Any]:
    count, own = lax.axis_size(_AXIS), lax.axis_index(_AXIS)
    if op not in ("SUM", "AVG") or vector.dtype == bool or (op == "AVG" and not _is_inexact(vector)):
        return in_pieces(_reduced(vector, op).reshape(count, -1)[own], shapes)
    if count == 2:  # As in `_reduced`.
        total = vector.reshape(2, -1)[own] + _swapped(vector.reshape(2, -1)[1 - own])
    else:
        total = lax.psum_scatter(vector, _AXIS, tiled=True)
    return in_pieces(total if op == "SUM" else total / count, shapes)


def all_gather(vector: Any, wholes: Wholes | None = None) -> list[Any]:
    return _joined(_as_bits(lambda x: lax.all_gather(x, _AXIS, tiled=True), vector), wholes)


def all_to_all(vector: Any, wholes: Wholes | None = None) -> list[Any]:
    return _joined(_as_bits(lambda x: lax.all_to_all(x, _AXIS, 0, 0, tiled=True), vector), wholes)


@functools.lru_cache(maxsize=1024)
def _compiled(body: Body, settings: tuple[Any, ...], members: tuple[Any, ...], size: int, dtype: Any) -> Any:
    mesh, split = jax.sharding.Mesh(np.array(members), (_AXIS,)), jax.sharding.PartitionSpec(_AXIS)
    mapped = jax.shard_map(lambda x: body(x, *settings), mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
    whole = jax.ShapeDtypeStruct((size * len(members),), dtype, sharding=jax.sharding.NamedSharding(mesh, split))
    options: dict[str, Any] = {"xla_cpu_collective_timeout_seconds": NEVER} if members[0].platform == "cpu" else {}
    with tracing():
        return jax.jit(mapped).lower(whole).compile(compiler_options=options), whole


def run(body: Body, settings: tuple[Hashable, ...], members: tuple[Any, ...], own: int, vector: Any) -> list[Any]:
    """Run `body` on the devices `members`, of which this process holds number `own`, and wait for it."""
    with jax.enable_x64(True):
        compiled, whole = _compiled(body, settings, members, vector.size, vector.dtype)
        is_in_place = isinstance(vector, jax.Array) and vector.devices() == {members[own]}
        part = vector if is_in_place else lent_to(members[own], vector)
        results = compiled(jax.make_array_from_single_device_arrays(whole.shape, whole.sharding, [part]))
        return [result.addressable_data(0).block_until_ready() for result in results]
