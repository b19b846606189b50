"""Checks gradients against finite differences."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._core.settings.execution import executor
from clorch._core.tape import engine
from clorch._core.tape.graph import edge_of, is_differentiable
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.formats import strided
from clorch._operators.joining import stack
from clorch._runtime.ir import dtypes
from clorch._runtime.observe import callsite
from clorch.autograd._backward import grad
from clorch.autograd._estimates import Blocks, Jacobian, from_reals, reals_of, requiring_grad, tupled

__all__ = ["GradcheckError", "get_analytical_jacobian", "get_numerical_jacobian", "gradcheck", "gradgradcheck"]


class GradcheckError(RuntimeError):
    """A gradient failed a check."""


def _require_close(jacobian: Jacobian, found: Blocks, numerical: Blocks, mode: str, atol: float, rtol: float) -> None:
    for (o, i), block in numerical.items():
        if not np.allclose(found[o, i], block, rtol, atol * jacobian.steps[i].weight * jacobian.seeds[o].weight):
            raise GradcheckError(
                f"Jacobian mismatch for output {o} with respect to input {i}, in {mode} mode,\n"
                f"numerical:{block}\nanalytical:{found[o, i]}"
            )


def _differ(first: Blocks, second: Blocks, tolerance: float) -> bool:
    return any((np.abs(block - first[key]) > tolerance).any() for key, block in second.items())


def _repeats(jacobian: Jacobian, first: Blocks, nondet_tol: float) -> bool:
    again = jacobian.by_backward_passes()
    if not _differ(first, again, nondet_tol):
        return True
    if not all(np.allclose(block, first[key], equal_nan=True) for key, block in again.items()):
        return False
    with executor("cold"):  # A compiled pass rounds by where it was cut, and the first takes in the forward pass.
        return not _differ(jacobian.by_backward_passes(), jacobian.by_backward_passes(), nondet_tol)


def _require_linear(jacobian: Jacobian) -> None:
    for o, output in jacobian.outputs.items():
        for i, found in jacobian.gradients(output, from_reals(np.zeros(jacobian.seeds[o].size), output)).items():
            input = jacobian.inputs[i]
            if found.layout is not strided and (found.layout, found.sparse_dim()) != (input.layout, input.sparse_dim()):
                raise GradcheckError(f"The gradient of input {i} is sparse, and has another layout or sparse_dim")
            if reals_of(found).any():
                raise GradcheckError(f"backward not multiplied by grad_output: zeros for output {o} give a gradient")


def _require_none_is_zero(jacobian: Jacobian) -> None:
    roots = [(edge, None) for edge in map(edge_of, jacobian.outputs.values()) if edge is not None]
    targets = [edge for edge in map(edge_of, jacobian.inputs.values()) if edge is not None]
    found: dict[Any, Tensor] = {}
    try:
        engine.run(roots, retain_graph=True, create_graph=False, targets=targets, deliver=found.__setitem__)
    except RuntimeError as error:
        callsite.warn("gradcheck passes None as a gradient too. Pass check_undefined_grad=False to leave that out")
        raise GradcheckError("The backward pass failed when an output's gradient was None") from error
    if any(reals_of(each).any() for each in found.values()):
        raise GradcheckError("With no gradient for any output, each input's must be undefined or zero, and one is not")


def _require_no_tangent_is_zero(jacobian: Jacobian) -> None:
    for i in jacobian.inputs:
        with_zeros = jacobian.tangents(jacobian.zero_tangents())
        without = jacobian.tangents({other: each for other, each in jacobian.zero_tangents().items() if other != i})
        if not all(np.allclose(reals_of(with_zeros[o]), reals_of(without[o]), equal_nan=True) for o in with_zeros):
            raise GradcheckError(f"A tangent of zeros for input {i} gives other tangents than none at all")


def _require_batching(linear: Callable[[Tensor], dict[int, Tensor]], like: Tensor, what: str) -> None:
    """`vmap` of the function must give what a loop does."""
    from clorch.func import vmap

    rng = np.random.default_rng(0)
    seeds = [from_reals(rng.standard_normal(like.numel() * (1 + like.is_complex())), like) for _ in range(2)]
    looped = [linear(seed.clone()) for seed in seeds]
    if not looped[0]:
        return
    try:
        batched = vmap(linear)(stack(seeds))
    except RuntimeError as error:
        raise GradcheckError(f"vmap failed on a batch of {what}: {error}") from error
    for key, found in batched.items():
        expected, tolerance = (
            np.concatenate([reals_of(each[key]) for each in looped]),
            1e-8 if found.dtype in _DOUBLE else 1e-4,
        )
        if not np.allclose(reals_of(found), expected, max(tolerance, 1e-5), tolerance, equal_nan=True):
            raise GradcheckError(f"A batch of {what} gives other results under vmap than one at a time")


_DOUBLE = (dtypes.float64, dtypes.complex128)


def _check_inputs(arguments: Sequence[Any]) -> dict[int, Tensor]:
    inputs = requiring_grad(arguments)
    if not inputs:
        raise ValueError("gradcheck has nothing to check: no input requires grad")
    for index, input in inputs.items():
        if input.dtype not in _DOUBLE:
            callsite.warn(f"Input #{index} is not in double precision, so rounding may fail the check")
        if input._layout.is_expanded:
            raise RuntimeError(f"Input {index} has a stride of 0, so its elements cannot be varied alone")
    return inputs


def _checked_outputs(returned: Sequence[Any]) -> dict[int, Tensor]:
    tensors = {index: item for index, item in enumerate(returned) if isinstance(item, Tensor)}
    if any(each.layout is not strided for each in tensors.values()):
        raise ValueError("gradcheck takes no sparse outputs. Have the function return their to_dense()")
    # With no differentiable output, every floating one has to be constant.
    return requiring_grad(returned) or {index: each for index, each in tensors.items() if is_differentiable(each.dtype)}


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

    What `check_grad_dtypes` asks for always holds: each gradient is cast to its input's dtype.
    """
    if not check_forward_ad and not check_backward_ad:
        raise AssertionError("check_forward_ad and check_backward_ad are both False, which leaves nothing to check")
    if (check_batched_grad and not check_backward_ad) or (check_batched_forward_grad and not check_forward_ad):
        raise AssertionError("A check of batches needs that of its mode: check_backward_ad or check_forward_ad")
    arguments = tupled(inputs)
    varied = _check_inputs(arguments)
    jacobian = Jacobian(func, arguments, varied, _checked_outputs(tupled(func(*arguments))), fast_mode, bool(masked))
    try:
        backward = jacobian.by_backward_passes() if check_backward_ad else None
        if backward is not None and not _repeats(jacobian, backward, nondet_tol):
            raise GradcheckError(f"Backward is not reentrant: two passes differ by more than {nondet_tol=}")
        numerical = jacobian.by_differences(eps)
        if backward is not None:
            _require_close(jacobian, backward, numerical, "reverse", atol, rtol)
            _require_linear(jacobian)
        if check_forward_ad:
            _require_close(jacobian, jacobian.by_tangents(), numerical, "forward", atol, rtol)
        for o, output in jacobian.outputs.items() if check_batched_grad else ():
            _require_batching(functools.partial(jacobian.gradients, output), output, f"gradients for output {o}")
        for i, input in varied.items() if check_batched_forward_grad else ():
            _require_batching(lambda tangent, i=i: jacobian.tangents({i: tangent}), input, f"tangents for input {i}")  # type: ignore[misc]
        if check_undefined_grad and check_forward_ad:
            _require_no_tangent_is_zero(jacobian)
        if check_undefined_grad and check_backward_ad:
            _require_none_is_zero(jacobian)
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

    arguments = tupled(inputs)
    if grad_outputs is None:
        options: dict[str, Any] = {"low": -1, "high": 1, "noncontiguous": gen_non_contig_grad_outputs}
        grad_outputs = [
            make_tensor(output.shape, dtype=output.dtype, device=output.device, requires_grad=True, **options)
            for output in requiring_grad(tupled(func(*arguments))).values()
        ]

    def gradient(*both: Any) -> tuple[Tensor, ...]:
        given, seeds = both[: len(arguments)], both[len(arguments) :]
        varied = [given[index].requires_grad_() for index in requiring_grad(arguments)]  # Duals come without it.
        outputs = list(requiring_grad(tupled(func(*given))).values())
        found = grad(outputs, varied, seeds, create_graph=True, allow_unused=True)
        return tuple(each for each in found if each is not None)

    return gradcheck(
        gradient,
        arguments + tupled(grad_outputs),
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


def _matrices(jacobian: Jacobian, blocks: Blocks, name: str, grad_out: float) -> tuple[Tensor, ...]:
    callsite.warn(f"{name} is deprecated. Use gradcheck or autograd.functional.jacobian", FutureWarning)
    if grad_out != 1.0:
        raise ValueError(f"{name} takes only grad_out=1.0, not {grad_out}")
    if any(each.is_complex() for each in (*jacobian.inputs.values(), *jacobian.outputs.values())):
        raise NotImplementedError(f"{name} takes only real tensors")
    return tuple(input.new_tensor(blocks[0, i]) for i, input in jacobian.inputs.items())


def get_numerical_jacobian(
    fn: Callable[[Any], Any], inputs: Any, target: Any = None, eps: float = 1e-3, grad_out: float = 1.0
) -> tuple[Tensor, ...]:
    """For each target, the transposed Jacobian of the first output of `fn(inputs)`."""
    targets = requiring_grad(tupled(inputs if target is None else target))
    jacobian = Jacobian(lambda: fn(inputs), (), targets, {0: tupled(fn(inputs))[0]})
    return _matrices(jacobian, jacobian.by_differences(eps), "get_numerical_jacobian", grad_out)


def get_analytical_jacobian(
    inputs: Any, output: Tensor, nondet_tol: float = 0.0, grad_out: float = 1.0
) -> tuple[tuple[Tensor, ...], bool, bool, bool]:
    """The transposed Jacobians, whether a second pass agrees, and that sizes and dtypes fit, as they always do."""
    jacobian = Jacobian(lambda: output, (), requiring_grad(tupled(inputs)), {0: output})
    blocks = jacobian.by_backward_passes()
    return (
        _matrices(jacobian, blocks, "get_analytical_jacobian", grad_out),
        _repeats(jacobian, blocks, nondet_tol),
        True,
        True,
    )
