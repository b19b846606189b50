"""Derivatives that have no formula in operators. A handler gets each as one operator in the namespace `clorch`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.settings.generator import default_generator
from clorch._core.tape.graph import is_differentiable
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import is_hollow
from clorch._dispatching.backward_kernels import pulled
from clorch._dispatching.calls import Call, tensors_in
from clorch._dispatching.modes import no_dispatch
from clorch._dispatching.operators import own_operator
from clorch._dispatching.tags import Tag
from clorch._runtime.record.threads import this_thread


class _Place:
    """Where a tensor stood in a call that must not keep it alive."""


class Rerun:
    """Differentiates a call by running its operator again, on clorch's own tape."""

    takes_zeros = False

    def __init__(self, call: Call) -> None:
        tensors = call.tensors()
        self.inputs_read: Sequence[int] = range(len(tensors))
        self.op, self.call, self.autocast = (
            call.op,
            call.with_tensors([_Place()] * len(tensors)),
            this_thread().autocast,
        )
        self.draws = False

    def __repr__(self) -> str:
        return f"<{self.op}>"

    def watching(self, run: Callable[[], Any]) -> Any:
        may_draw = Tag.nondeterministic_seeded in self.op.tags or self.op.namespace != "aten"  # type: ignore[attr-defined]
        before = may_draw and default_generator._stream.state()
        result = run()
        self.draws = may_draw and (before != default_generator._stream.state() or _has_generator(self.call, result))
        return result

    def results_read(self, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return ()

    def __call__(self, *tensors: Tensor) -> Any:
        if self.draws:
            raise NotImplementedError(f"{self.op} draws random numbers, and cannot be differentiated when dispatched")
        call, state = self.call.with_tensors(tensors, _Place), this_thread()
        previous, state.autocast = state.autocast, self.autocast
        try:
            result = call.op.run(call)
        finally:
            state.autocast = previous
        return call.written() if result is None else result

    def pulled(self, saved: Sequence[Tensor], grads: list[Any], wanted: list[bool]) -> Any:
        return _run(_pullback, "pullback", self, list(saved), grads, wanted)

    def pushed(self, primals: list[Tensor], seeds: list[Any]) -> Any:
        return _run(_pushforward, "pushforward", self, primals, seeds)


def _has_generator(call: Call, result: Any) -> bool:
    """Whether a seeded operator drew from another stream than the CPU's default."""
    is_seeded = Tag.nondeterministic_seeded in call.op.tags  # type: ignore[attr-defined]
    return is_seeded and (call.kwargs.get("generator") is not None or any(each.is_cuda for each in tensors_in(result)))


def _run(function: Callable[..., Any], name: str, *args: Any) -> Any:
    op = own_operator(function, name)
    return op.run(Call(op, args, {}))


def _pullback(rerun: Rerun, inputs: list[Tensor], grads: list[Any], wanted: list[bool]) -> list[Any]:
    return list(pulled(rerun, inputs, grads, wanted))


def _pushforward(rerun: Rerun, primals: list[Tensor], seeds: list[Any]) -> list[Any]:
    """A pullback is linear in its gradients, so its own pullback is the derivative."""
    outputs = tensors_in(rerun(*[each.detach().clone() for each in primals]))
    wanted, zeros = [seed is not None for seed in seeds], [each.new_zeros(each.shape) for each in outputs]

    def pull_back(*grads: Tensor) -> list[Tensor]:
        found = pulled(rerun, primals, grads, wanted)
        return [
            primal.new_zeros(primal.shape) if each is None else each
            for each, primal in zip(found, primals, strict=True)
        ]

    return list(pulled(pull_back, zeros, seeds, [is_differentiable(each.dtype) for each in outputs]))


def _of_node(node: Any, grads: list[Any], wanted: tuple[bool, ...]) -> list[Any]:
    with no_dispatch():
        return list(node.pull_back(grads, wanted))


def tape_pullback(node: Any, grads: Sequence[Any], wanted: tuple[bool, ...]) -> Any:
    """The pullback of an op that no handler saw. Only the tape knows what its results depend on."""
    if this_thread().grad and any(map(is_hollow, grads)):
        raise NotImplementedError(
            f"With create_graph, {node.name()} cannot take a gradient that has __torch_dispatch__"
        )
    return Call(own_operator(_of_node, "tape_pullback"), (node, list(grads), wanted), {}).handled()
