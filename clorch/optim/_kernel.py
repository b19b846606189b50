"""The kernel that applies an update rule to a batch of like parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from clorch._operators.toolkit import Array, Raw, cast, dtypes, op, xp
from clorch._runtime.ir.layout import Shape, Spec
from clorch.optim import _loops


def rounded_to(array: Array, dtype: dtypes.dtype) -> Array:
    return cast(cast(array, dtype), dtypes.widened(dtype))


def _as_real(array: Array) -> Array:
    return xp.stack([array.real, array.imag]) if array.dtype.kind == "c" else rounded_to(array, dtypes.of(array))


def _restored(array: Array, dtype: dtypes.dtype) -> Array:
    return cast(array[0] + 1j * array[1] if dtype.is_complex else array, dtype)


def collapsed(shape: Sequence[int], dim: int) -> tuple[int, ...]:
    """The shape of a mean over `dim` that keeps the dimension."""
    return tuple(1 if index == dim % len(shape) else size for index, size in enumerate(shape))


def _buffer_shape(param: Shape, mean_over: int | None) -> Shape:
    return param if mean_over is None else collapsed(param, mean_over)


def _require_fit(param: Array, name: str, array: Array, mean_over: int | None, dtype: dtypes.dtype) -> None:
    if (array.shape, array.dtype) != (_buffer_shape(param.shape, mean_over), dtype._numpy):
        raise RuntimeError(
            f"A parameter is {dtypes.of(param)} {list(param.shape)}, but its {name} is "
            f"{dtypes.of(array)} {list(array.shape)}"
        )


def _stepped_shapes(
    tensors_spec: Sequence[Spec],
    numbers_spec: Sequence[Spec],
    allowed_spec: Spec | None,
    buffers: Sequence[str],
    means: Sequence[tuple[str, int]],
) -> list[Shape] | None:
    if any(number.size != 1 for number in numbers_spec) or (allowed_spec is not None and allowed_spec.ndim):
        return None
    shapes, width, mean_dims = [], 2 + len(buffers), list(map(dict(means).get, buffers))
    for start in range(0, len(tensors_spec), width):
        param, grad, *kept = [spec.shape for spec in tensors_spec[start : start + width]]
        if 0 in param or grad != param or kept != [_buffer_shape(param, dim) for dim in mean_dims]:
            return None
        shapes += [param, *kept]
    return shapes


@op(portable=True, shape=_stepped_shapes, loops=_loops.UPDATE)
def _optimizer_step(
    tensors: Sequence[Array],
    numbers: Sequence[Raw],
    allowed: Raw | None,
    rule: Callable[..., Any],
    buffers: Sequence[str],
    means: Sequence[tuple[str, int]],
    number_names: Sequence[str],
    constants: Sequence[tuple[str, Any]],
) -> list[Array]:
    """`tensors` holds each parameter, its gradient and its buffers in turn. The results omit the gradients.

    Where `allowed` is false, they are what they were. A constant `state_dtype` is the dtype of the buffers.
    """
    dtype = dtypes.of(tensors[0])
    rounded = functools.partial(rounded_to, dtype=dtype.to_real())
    wide = dtypes.widened(dtype.to_real())
    settings = {name: cast(number, wide).squeeze() for name, number in zip(number_names, numbers, strict=True)}
    settings.update(constants)
    state_dtype = settings.get("state_dtype", dtype)
    results, width = [], 2 + len(buffers)
    for start in range(0, len(tensors), width):
        own = tensors[start : start + width]
        for name, array in zip(("gradient", *buffers), own[1:], strict=True):
            _require_fit(own[0], name, array, dict(means).get(name), dtype if name == "gradient" else state_dtype)
        param, grad, *kept = map(_as_real, own)
        state = dict(zip(buffers, kept, strict=True))
        param = rule(param, grad, state, rounded, **settings)
        for new, old in zip((param, *state.values()), (own[0], *own[2:]), strict=True):
            stored = _restored(new, dtypes.of(old))
            results.append(stored if allowed is None else xp.where(allowed, stored, old))
    return results
