"""Carries 64-bit work through a program in JAX's 32-bit mode, where `argmax` and others would be lowered wrongly."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from clorch._runtime.ir.arrays import tracing
from clorch._runtime.system.deferred import jax


def in_64_bit_mode(function: Callable[..., list[Any]], arrays: Sequence[Any]) -> list[Any]:
    """`function(*arrays)`, which JAX must not be asked to differentiate."""
    with tracing():
        types = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in arrays]
        return list(_primitive().bind(*arrays, body=jax.make_jaxpr(function)(*types)))


def _results(*arrays: Any, body: Any) -> Any:
    with tracing():
        return jax.core.eval_jaxpr(body.jaxpr, body.consts, *arrays)


def _lowered(context: Any, *operands: Any, body: Any) -> Any:
    with tracing():
        return jax.interpreters.mlir.lower_fun(functools.partial(_results, body=body))(context, *operands)


def _batched(arrays: Sequence[Any], dims: Sequence[int | None], *, body: Any) -> tuple[list[Any], list[int]]:
    results = in_64_bit_mode(jax.vmap(functools.partial(_results, body=body), tuple(dims)), arrays)
    return results, [0] * len(results)


@functools.cache
def _primitive() -> Any:
    from jax.extend.core import Primitive
    from jax.interpreters import batching, mlir

    wide = Primitive("clorch_wide")
    wide.multiple_results = True
    wide.def_impl(_results)
    wide.def_abstract_eval(lambda *types, body: body.out_avals)
    mlir.register_lowering(wide, _lowered)
    batching.primitive_batchers[wide] = _batched
    return wide
