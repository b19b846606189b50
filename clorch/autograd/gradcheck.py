"""Checks gradients against finite differences. A complex number counts as two real ones."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._core.tape import engine
from clorch._core.tape.graph import edge_of, is_differentiable
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host
from clorch._operators.construction import tensor
from clorch._runtime.ir import dtypes
from clorch.autograd._backward import grad

__all__ = ["GradcheckError", "gradcheck", "gradgradcheck"]

Matrix = np.ndarray[Any, Any]


class GradcheckError(RuntimeError):
    """A gradient failed a check."""


def _tupled(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, tuple | list) else (given,)


def _requiring_grad(items: Sequence[Any]) -> dict[int, Tensor]:
    return {index: item for index, item in enumerate(items) if isinstance(item, Tensor) and item.requires_grad}


def _reals(source: Tensor) -> Matrix:
    wide = np.complex128 if source.is_complex() else np.float64
    return np.array(on_host(source), wide, order="C").reshape(-1).view(np.float64)


def _from_reals(reals: Matrix, like: Tensor) -> Tensor:
    values = reals.view(np.complex128) if like.is_complex() else reals
    return tensor(values.reshape(like.shape), dtype=like.dtype, device=like.device)


class _Directions:
    """The directions in which a tensor is probed: each of its axes, or one random direction."""

    def __init__(self, like: Tensor, rng: np.random.Generator | None) -> None:
        self.size = like.numel() * (2 if like.is_complex() else 1)
        self.random = None if rng is None else rng.random(self.size)
        if self.random is not None:
            self.random /= np.linalg.norm(self.random)
        self.count = self.size if rng is None else min(self.size, 1)
        # Along a random direction the errors of all elements add up.
        self.weight = 1.0 if self.random is None else float(self.random.sum())

    def vector(self, index: int) -> Matrix:
        return np.eye(1, self.size, index)[0] if self.random is None else self.random

    def project(self, reals: Matrix) -> Any:
        return reals if self.random is None else reals @ self.random


class _Check:
    def __init__(self, func: Callable[..., Any], arguments: tuple[Any, ...], eps: float, fast_mode: bool) -> None:
        self.func, self.arguments, self.eps = func, arguments, eps
        self.inputs = _requiring_grad(arguments)
        returned = _tupled(func(*arguments))
        # With no differentiable output, every floating one has to be constant.
        self.outputs = _requiring_grad(returned) or {
            index: item
            for index, item in enumerate(returned)
            if isinstance(item, Tensor) and is_differentiable(item.dtype)
        }
        rng = np.random.default_rng(0) if fast_mode else None
        self.steps = {index: _Directions(each, rng) for index, each in self.inputs.items()}
        self.seeds = {index: _Directions(each, rng) for index, each in self.outputs.items()}

    def _blocks(self) -> dict[tuple[int, int], Matrix]:
        return {(o, i): np.zeros((self.steps[i].count, self.seeds[o].count)) for o in self.outputs for i in self.inputs}

    def _outputs_at(self, input: Tensor, reals: Matrix) -> dict[int, Matrix]:
        # In place, since the function may reach the tensor by another way than its argument.
        input.data.copy_(_from_reals(reals, input))
        returned = _tupled(self.func(*self.arguments))
        return {index: _reals(returned[index]) for index in self.outputs}

    def numerical(self) -> dict[tuple[int, int], Matrix]:
        blocks = self._blocks()
        for i, input in self.inputs.items():
            original, centre = input.detach().clone(), _reals(input)
            try:
                for row in range(self.steps[i].count):
                    step = self.eps * self.steps[i].vector(row)
                    above, below = self._outputs_at(input, centre + step), self._outputs_at(input, centre - step)
                    for o in self.outputs:
                        blocks[o, i][row] = self.seeds[o].project((above[o] - below[o]) / (2 * self.eps))
            finally:
                input.data.copy_(original)
        return blocks

    def _gradients(self, output: Tensor, seed: Matrix) -> dict[int, Matrix]:
        if not output.requires_grad:
            return {}
        found = grad(output, self.inputs.values(), _from_reals(seed, output), retain_graph=True, allow_unused=True)
        return {i: _reals(each) for i, each in zip(self.inputs, found, strict=True) if each is not None}

    def analytical(self) -> dict[tuple[int, int], Matrix]:
        blocks = self._blocks()
        for o, output in self.outputs.items():
            for column in range(self.seeds[o].count):
                for i, reals in self._gradients(output, self.seeds[o].vector(column)).items():
                    blocks[o, i][:, column] = self.steps[i].project(reals)
        return blocks

    def by_forward_mode(self) -> dict[tuple[int, int], Matrix]:
        from clorch.autograd import forward_ad

        blocks = self._blocks()
        for i, input in self.inputs.items():
            for row in range(self.steps[i].count):
                with forward_ad.dual_level():
                    dual = forward_ad.make_dual(input, _from_reals(self.steps[i].vector(row), input))
                    returned = _tupled(self.func(*self.arguments[:i], dual, *self.arguments[i + 1 :]))
                    for o in self.outputs:
                        if (tangent := forward_ad.unpack_dual(returned[o]).tangent) is not None:
                            blocks[o, i][row] = self.seeds[o].project(_reals(tangent))
        return blocks

    def compare(self, method: Callable[[], Any], atol: float, rtol: float, nondet_tol: float) -> None:
        analytical, repeated = method(), method()
        for (o, i), numerical in self.numerical().items():
            where = f"output {o} with respect to input {i}"
            if (np.abs(analytical[o, i] - repeated[o, i]) > nondet_tol).any():
                raise GradcheckError(f"Backward is not reentrant: two passes differ by over {nondet_tol} for {where}")
            if not np.allclose(analytical[o, i], numerical, rtol, atol * self.steps[i].weight * self.seeds[o].weight):
                raise GradcheckError(
                    f"Jacobian mismatch for {where},\nnumerical:{numerical}\nanalytical:{analytical[o, i]}"
                )

    def require_linear(self) -> None:
        for o, output in self.outputs.items():
            if any(reals.any() for reals in self._gradients(output, np.zeros(self.seeds[o].size)).values()):
                raise GradcheckError(f"backward not multiplied by grad_output: zeros for output {o} give a gradient")

    def require_none_is_zero(self) -> None:
        roots = [(edge, None) for edge in map(edge_of, self.outputs.values()) if edge is not None]
        targets = [edge for edge in map(edge_of, self.inputs.values()) if edge is not None]
        found: dict[Any, Tensor] = {}
        try:
            engine.run(roots, retain_graph=True, create_graph=False, targets=targets, deliver=found.__setitem__)
        except RuntimeError as error:
            raise GradcheckError("The backward pass failed when an output's gradient was None") from error
        if any(_reals(each).any() for each in found.values()):
            raise GradcheckError(
                "With no gradient for any output, each input's must be undefined or zero, and one is not"
            )


def _check_inputs(arguments: Sequence[Any]) -> None:
    inputs = _requiring_grad(arguments)
    if not inputs:
        raise ValueError("gradcheck has nothing to check: no input requires grad")
    for index, input in inputs.items():
        if input.dtype not in (dtypes.float64, dtypes.complex128):
            message = f"Input #{index} is not in double precision, so rounding may fail the check"
            warnings.warn(message, stacklevel=3)
        if input._layout.is_expanded:
            raise RuntimeError(f"Input {index} has a stride of 0, so its elements cannot be varied alone")


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Whether the gradients of `func` at `inputs` agree with central differences.

    What `check_grad_dtypes` and `check_batched_grad` ask for always holds: each gradient is cast to its input's dtype,
    and a batch of gradients is one pass for each. `masked` concerns only sparse tensors.
    """
    if not check_forward_ad and not check_backward_ad:
        raise AssertionError("check_forward_ad and check_backward_ad are both False, which leaves nothing to check")
    if check_batched_forward_grad:
        raise NotImplementedError("gradcheck cannot check batches of tangents. Leave check_batched_forward_grad=False")
    arguments = _tupled(inputs)
    _check_inputs(arguments)
    check = _Check(func, arguments, eps, fast_mode)
    try:
        if check_forward_ad:
            check.compare(check.by_forward_mode, atol, rtol, nondet_tol)
        if check_backward_ad:
            check.compare(check.analytical, atol, rtol, nondet_tol)
            check.require_linear()
        if check_backward_ad and check_undefined_grad:
            check.require_none_is_zero()
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool = False,
) -> bool:
    """`gradcheck` of the gradient of `func`, as a function of `inputs` and `grad_outputs`."""
    from clorch.testing import make_tensor

    arguments = _tupled(inputs)
    if grad_outputs is None:
        options: dict[str, Any] = {"low": -1, "high": 1, "noncontiguous": gen_non_contig_grad_outputs}
        grad_outputs = [
            make_tensor(output.shape, dtype=output.dtype, device=output.device, requires_grad=True, **options)
            for output in _requiring_grad(_tupled(func(*arguments))).values()
        ]

    def gradient(*both: Any) -> tuple[Tensor, ...]:
        given, seeds = both[: len(arguments)], both[len(arguments) :]
        outputs = list(_requiring_grad(_tupled(func(*given))).values())
        found = grad(outputs, _requiring_grad(given).values(), seeds, create_graph=True, allow_unused=True)
        return tuple(each for each in found if each is not None)

    return gradcheck(
        gradient,
        arguments + _tupled(grad_outputs),
        eps=eps,
        atol=atol,
        rtol=rtol,
        raise_exception=raise_exception,
        nondet_tol=nondet_tol,
        check_undefined_grad=check_undefined_grad,
        check_grad_dtypes=check_grad_dtypes,
        check_batched_grad=check_batched_grad,
        check_forward_ad=check_fwd_over_rev,
        check_backward_ad=check_rev_over_rev,
        fast_mode=fast_mode,
        masked=masked,
    )
