"""Forward-mode derivatives of functions."""

from __future__ import annotations

from typing import Any

from clorch._core.support.trees import pytrees
from clorch._core.tensor.base import Tensor
from clorch._core.transforms.tangents import DualLevel, dual, parted
from clorch._runtime.record.threads import this_thread, transformed_by
from clorch.autograd.grad_mode import enable_grad, inference_mode, set_grad_enabled
from clorch.func._derivatives import Function, Linearized, gradients_of, matching, some_tensors_in, tensors_in, with_aux


def jvp(func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and its derivative along `tangents`."""
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: pass the primals in a tuple, not {type(primals)}")
    return _along(DualLevel(), func, primals, tangents, strict, has_aux)


def _along(level: DualLevel, func: Function, primals: Any, tangents: Any, strict: bool, has_aux: bool) -> Any:
    pairs = list(zip(some_tensors_in(primals, "the inputs"), matching(tangents, primals, "tangents"), strict=True))
    is_recording = this_thread().grad
    with inference_mode(False), set_grad_enabled(is_recording), transformed_by(level):
        # The function gets copies, which may share no memory whatever the originals do.
        duals = [dual(primal.clone(), level, tangent.clone()) for primal, tangent in pairs]
        output, aux = with_aux(func(*pytrees.refilled(primals, duals)), has_aux)
        found = [parted(tensor, level) for tensor in some_tensors_in(output, "the function's outputs")]
        aux = pytrees.mapped_where(Tensor, lambda tensor: parted(tensor, level)[0], aux)
        written: Any = [(pair, parted(each, level)) for pair, each in zip(pairs, duals, strict=True) if each._version]
    for originals, news in written:
        for original, new in zip(originals, news, strict=True):
            original.copy_(new)
    if strict and any(tangent is None for _, tangent in found):
        raise RuntimeError("jvp(strict=True): an output of the function is independent of the inputs")
    derivatives = [primal.new_zeros(primal.shape) if tangent is None else tangent.clone() for primal, tangent in found]
    results = pytrees.refilled(output, [primal for primal, _ in found]), pytrees.refilled(output, derivatives)
    return (*results, aux) if has_aux else results


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """`func(*primals)`, and its linear approximation there."""
    zeros = pytrees.refilled(primals, [primal.new_zeros(primal.shape) for primal in tensors_in(primals, "the inputs")])
    # The tangents' ops go on the tape. Pulling back through their pullback repeats them, and does not run `func`.
    run = Linearized(
        lambda *given: _along(DualLevel(is_taped=True), func, primals, given, False, False)[::-1], zeros, True
    )
    with enable_grad():
        transposed = Linearized(
            lambda *seeds: gradients_of(run.outputs, run.inputs, seeds, True),
            [each.detach() for each in run.outputs],
            False,
        )

    def push_forward(*tangents: Any) -> Any:
        return pytrees.refilled(run.output, run.exported(transposed.pull_back(matching(tangents, primals, "tangents"))))

    return run.exported(run.aux), push_forward
