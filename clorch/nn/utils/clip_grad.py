"""Gradient clipping. Nothing here reads a value unless asked to, so it stays inside the step's program."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from clorch._core.tensor.mutation import assign_all
from clorch._operators.batches import like_batches
from clorch._operators.factories import zeros
from clorch._operators.toolkit import Array, Loops, Raw, Tensor, cast, dtypes, loops, op, xp
from clorch._runtime.ir import devices
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.loops.arrays import empty
from clorch.autograd._backward import _listed
from clorch.autograd.grad_mode import no_grad

__all__ = ["clip_grad_norm", "clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm"]

_Tensors = Tensor | Iterable[Tensor]

# Keeps the ratio finite when the norm is zero.
_NORM_EPSILON = 1e-6


def _widened(array: Array) -> Array:
    return cast(array, dtypes.widened(dtypes.of(array)))


def _vector_norm(array: Array, order: float) -> Array:
    dtype = dtypes.of(array).to_real()
    if not dtype.is_floating_point:
        raise RuntimeError(f"A norm needs floating point or complex tensors, but got {dtype}")
    if not array.size and (order < 0 or order == math.inf):
        raise RuntimeError(f"The norm of order {order} of an empty tensor is not defined")
    sizes = xp.abs(_widened(array))
    if order == 2:
        norm = xp.sqrt((sizes * sizes).sum())
    elif math.isinf(order):
        # XLA's vectorized reductions may drop a NaN.
        norm = xp.where(xp.isnan(sizes).any(), math.nan, sizes.max() if order > 0 else sizes.min())
    elif order == 0:
        norm = (sizes != 0).sum()
    else:
        norm = (sizes**order).sum() ** (1 / order)
    return cast(norm, dtype)


def _total_norm_in_loop(tensors: Sequence[Array]) -> Array:
    squares = empty((len(tensors),))
    for index, tensor in enumerate(tensors):
        loops.total_squares(squares, index, tensor)
    return np.sqrt(squares.sum())


@op(
    portable=True,
    differentiable=False,
    loops=Loops(_total_norm_in_loop, when=lambda order: order == 2),
    shape=lambda tensors_spec, order: () if order == 2 or all(spec.size for spec in tensors_spec) else None,
)
def _total_norm(tensors: Sequence[Array], order: float) -> Array:
    norms = [_vector_norm(tensor, order) for tensor in tensors]
    mixed = len({norm.dtype for norm in norms}) > 1
    return _vector_norm(xp.stack([_widened(norm) for norm in norms] if mixed else norms), order)


def _own_shapes(grads_spec: Sequence[Spec]) -> list[Shape]:
    return [spec.shape for spec in grads_spec]


def _scaled_to_norm_in_loop(grads: Sequence[Array], max_norm: float, total_norm: Array) -> Sequence[Array]:
    factor = (1 / (total_norm + _NORM_EPSILON) * np.float32(max_norm)).item()
    return grads if factor >= 1 else [loops.multiplied(grad, factor) for grad in grads]


@op(
    portable=True,
    differentiable=False,
    loops=Loops(_scaled_to_norm_in_loop),
    shape=lambda grads_spec, total_norm_spec: _own_shapes(grads_spec) if total_norm_spec.size == 1 else None,
)
def _scaled_to_norm(grads: Sequence[Array], max_norm: Raw, total_norm: Array) -> list[Array]:
    dtype = dtypes.of(total_norm)
    inverse = cast(1 / _widened(cast(_widened(total_norm) + _NORM_EPSILON, dtype)), dtype)
    ratio = cast(_widened(inverse) * cast(max_norm, dtypes.widened(dtype)), dtype)
    factor = xp.minimum(_widened(ratio), 1).reshape(())
    return [cast(_widened(grad) * cast(factor, dtypes.widened(dtypes.of(grad))), grad.dtype) for grad in grads]


@op(portable=True, differentiable=False, shape=_own_shapes)
def _clamped_to_value(grads: Sequence[Array], limit: Raw) -> list[Array]:
    if any(dtypes.of(grad).is_complex for grad in grads):
        raise NotImplementedError("Complex gradients cannot be clipped by value")
    return [xp.minimum(xp.maximum(grad, cast(-limit, grad.dtype)), cast(limit, grad.dtype)) for grad in grads]


def _grads_of(parameters: _Tensors) -> list[Tensor]:
    return [parameter._grad for parameter in _listed(parameters) if parameter._grad is not None]


def _by_device(tensors: Sequence[Tensor]) -> list[tuple[devices.device, list[Tensor]]]:
    found: dict[int, list[Tensor]] = {}
    for tensor in tensors:
        found.setdefault(id(tensor._layout.device), []).append(tensor)
    return [(together[0].device, together) for together in found.values()]


def _assign_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    with no_grad():
        assign_all(targets, sources)


def get_total_norm(
    tensors: _Tensors, norm_type: float = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """The norm of the tensors' norms, on the first tensor's device."""
    order, places = float(norm_type), _by_device(_listed(tensors))
    total: Tensor
    if not places:
        total = zeros(())
    elif len(places) == 1:
        total = _total_norm(places[0][1], order)
    else:
        norms = [_total_norm([tensor], order).to(places[0][0]) for _, together in places for tensor in together]
        total = _total_norm(norms, order)
    if error_if_nonfinite and not math.isfinite(total.item()):
        raise RuntimeError(
            f"Cannot clip: the gradients' norm of order {order} is non-finite. Pass "
            "error_if_nonfinite=False to scale them by it anyway"
        )
    return total


def clip_grads_with_norm_(
    parameters: _Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale the gradients by `max_norm / total_norm`, if that is less than 1."""
    for device, grads in _by_device([each._values() if each.is_sparse else each for each in _grads_of(parameters)]):
        norm, batches = total_norm.to(device), [[grads[place] for place in places] for places in like_batches(grads)]
        scaled = [new for batch in batches for new in _scaled_to_norm(batch, float(max_norm), norm)]
        _assign_all([grad for batch in batches for grad in batch], scaled)


def clip_grad_norm_(
    parameters: _Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their total norm is at most `max_norm`. Returns the norm that they had."""
    listed = _listed(parameters)
    if not listed and inspect.isgenerator(parameters):
        warnings.warn(
            "Nothing is clipped: `parameters` was an empty generator, perhaps one already used up.", stacklevel=2
        )
    total = get_total_norm(_grads_of(listed), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(listed, max_norm, total)
    return total


def clip_grad_norm(
    parameters: _Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    warnings.warn("clip_grad_norm is deprecated. Use clip_grad_norm_.", FutureWarning, stacklevel=2)
    return clip_grad_norm_(parameters, max_norm, norm_type, error_if_nonfinite, foreach)


def clip_grad_value_(parameters: _Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of the gradients to `[-clip_value, clip_value]`."""
    for _, grads in _by_device(_grads_of(parameters)):
        _assign_all(grads, _clamped_to_value(grads, float(clip_value)))
