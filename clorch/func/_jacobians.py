"""Whole Jacobians and Hessians: a derivative vmapped over a basis."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from clorch._core.support.trees import pytrees
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import eye
from clorch.func._derivatives import Argnums, Function, linearized_in, of_chosen, tensors_in
from clorch.func._forward import jvp
from clorch.func._vmap import vmap


def _basis(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Every unit vector over the elements of all the tensors, along a new first dimension."""
    _require_real(tensors)
    sizes = [tensor.numel() for tensor in tensors]
    columns = eye(sum(sizes), device=tensors[0].device).split(sizes, 1)
    return [part.reshape(len(part), *tensor.shape).to(tensor) for part, tensor in zip(columns, tensors, strict=True)]


def _require_real(tensors: Sequence[Tensor]) -> None:
    if any(tensor.is_complex() for tensor in tensors):
        raise RuntimeError("Expected all inputs and outputs of a Jacobian to be real, but one is complex")


def jacrev(func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None) -> Function:
    @functools.wraps(func)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        run = linearized_in(func, argnums, has_aux, args, kwargs)
        _require_real(run.inputs)
        sizes = [output.numel() for output in run.outputs]
        columns = [found.split(sizes) for found in vmap(run.pull_back, chunk_size=chunk_size)(_basis(run.outputs))]
        rows = [
            pytrees.refilled(run.primals[0], [block.reshape(output.shape + block.shape[1:]) for block in row])
            for output, *row in zip(run.outputs, *columns, strict=True)
        ]
        result = pytrees.refilled(run.output, rows)
        return (result, run.exported(run.aux)) if has_aux else result

    return jacobian


def jacfwd(func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error") -> Function:
    @functools.wraps(func)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        function, primal = of_chosen(func, argnums, args, kwargs)
        inputs = tensors_in(primal, "the inputs")

        def along(direction: list[Tensor]) -> tuple[Any, Any]:
            _, derivative, *aux = jvp(function, (primal,), (pytrees.refilled(primal, direction),), has_aux=has_aux)
            return derivative, aux

        def row(derivatives: Tensor) -> Any:
            blocks = zip(derivatives.movedim(0, -1).split([x.numel() for x in inputs], -1), inputs, strict=True)
            return pytrees.refilled(primal, [block.reshape(block.shape[:-1] + x.shape) for block, x in blocks])

        found, aux = vmap(along, randomness=randomness)(_basis(inputs))
        _require_real(pytrees.leaves(found))
        result = pytrees.mapped(row, found)
        return (result, pytrees.mapped(lambda each: each[0], aux[0])) if has_aux else result

    return jacobian


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    return jacfwd(jacrev(func, argnums), argnums)
