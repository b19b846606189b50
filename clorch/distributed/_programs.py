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
from clorch._runtime.system.deferred import jax, jnp, lax
from clorch.distributed._clients import NEVER

_AXIS = "ranks"
_NATIVE = {"SUM": "psum", "AVG": "pmean", "MIN": "pmin", "MAX": "pmax"}
_FOLDED = {"PRODUCT": operator.mul, "BAND": operator.and_, "BOR": operator.or_, "BXOR": operator.xor}

Body = Callable[..., Sequence[Any]]


def _reduced(vector: Any, op: str) -> Any:
    if op in _FOLDED:
        return functools.reduce(_FOLDED[op], list(lax.all_gather(vector, _AXIS)))
    if op == "SUM" and lax.axis_size(_AXIS) == 2:  # One exchange, where gloo's ring takes several.
        return vector + lax.ppermute(vector, _AXIS, [(0, 1), (1, 0)])
    if op == "AVG" and not jnp.issubdtype(vector.dtype, jnp.inexact):
        total = lax.psum(vector, _AXIS)
        return lax.div(total, jnp.full_like(total, lax.axis_size(_AXIS))).astype(vector.dtype)
    return getattr(lax, _NATIVE[op])(vector, _AXIS).astype(vector.dtype)


def all_reduce(vector: Any, op: str, shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    """The result comes in pieces of the given shapes, each with at least one dimension."""
    ends = list(itertools.accumulate(math.prod(shape) for shape in shapes))
    pieces = jnp.split(_reduced(vector, op), ends[:-1])
    return [piece.reshape(shape or (1,)) for piece, shape in zip(pieces, shapes, strict=True)]


def reduce_scatter(vector: Any, op: str) -> list[Any]:
    if op == "SUM" and vector.dtype != bool:
        return [lax.psum_scatter(vector, _AXIS, tiled=True)]
    return [_reduced(vector, op).reshape(lax.axis_size(_AXIS), -1)[lax.axis_index(_AXIS)]]


def all_gather(vector: Any) -> list[Any]:
    return [lax.all_gather(vector, _AXIS, tiled=True)]


def all_to_all(vector: Any) -> list[Any]:
    return [lax.all_to_all(vector, _AXIS, 0, 0, tiled=True)]


@functools.lru_cache(maxsize=1024)
def _compiled(body: Body, settings: tuple[Any, ...], members: tuple[Any, ...], size: int, dtype: Any) -> Any:
    mesh, split = jax.sharding.Mesh(np.array(members), (_AXIS,)), jax.sharding.PartitionSpec(_AXIS)
    mapped = jax.shard_map(lambda x: body(x, *settings), mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
    whole = jax.ShapeDtypeStruct((size * len(members),), dtype, sharding=jax.sharding.NamedSharding(mesh, split))
    options: dict[str, Any] = {"xla_cpu_collective_timeout_seconds": NEVER} if members[0].platform == "cpu" else {}
    with tracing():
        return jax.jit(mapped).lower(whole).compile(compiler_options=options), whole


def _prepared(body: Body, settings: tuple[Hashable, ...], members: tuple[Any, ...], own: int, vector: Any) -> Any:
    compiled, whole = _compiled(body, settings, members, vector.size, vector.dtype)
    is_in_place = isinstance(vector, jax.Array) and vector.devices() == {members[own]}
    part = vector if is_in_place else jax.device_put(vector, members[own])
    return functools.partial(compiled, jax.make_array_from_single_device_arrays(whole.shape, whole.sharding, [part]))


def run(body: Body, settings: tuple[Hashable, ...], members: tuple[Any, ...], own: int, vector: Any) -> list[Any]:
    """Run `body` on the devices `members`, of which this process holds number `own`, and wait for it."""
    with jax.enable_x64(True):
        results = _prepared(body, settings, members, own, vector)()
        return [result.addressable_data(0).block_until_ready() for result in results]


@functools.lru_cache(maxsize=1024)
def _prepared_note(note: bytes, members: tuple[Any, ...], own: int) -> Any:
    return _prepared(all_gather, (), members, own, np.frombuffer(note, np.uint8))


def gather_notes(note: bytes, members: tuple[Any, ...], own: int) -> bytes:
    """`all_gather` for a few bytes that recur at every step, and so are kept on the device."""
    return np.asarray(_prepared_note(note, members, own)()[0].addressable_data(0).block_until_ready()).tobytes()
