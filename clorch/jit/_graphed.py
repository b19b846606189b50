"""`torch.cuda.make_graphed_callables`: a function as two captured blocks, which one node on the tape replays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch import autograd
from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import zeros_like
from clorch.autograd.function import once_differentiable
from clorch.jit._block import Block
from clorch.nn.modules.module import Module


class _Passes:
    def __init__(self, function: Callable[..., Any], samples: Any, warmups: int, allows_unused: bool) -> None:
        self.samples, self.allows_unused = trees.leaves(samples), allows_unused
        if not all(isinstance(sample, Tensor) for sample in self.samples):
            raise TypeError("sample_args may hold only tensors")
        self.parameters = list(function.parameters()) if isinstance(function, Module) else []
        for _ in range(warmups):
            results = trees.leaves(function(*samples))
            self._gradients(results, [zeros_like(result) for result in results])
        self.forward, self.backward = Block(), Block()
        with self.forward.capturing():
            self.returned = function(*samples)
        self.results = trees.leaves(self.returned)
        self.seeds = [zeros_like(result) for result in self.results]
        with self.backward.capturing():
            self.grads = self._gradients(self.results, self.seeds)

    def _gradients(self, results: Sequence[Tensor], seeds: Sequence[Tensor]) -> list[Tensor | None]:
        inputs = [*self.samples, *self.parameters]
        pairs = [(result, seed) for result, seed in zip(results, seeds, strict=True) if result.requires_grad]
        if not pairs:
            return [None] * len(inputs)
        outputs, given = zip(*pairs, strict=True)
        found = iter(
            autograd.grad(outputs, [x for x in inputs if x.requires_grad], given, allow_unused=self.allows_unused)
        )
        return [next(found) if each.requires_grad else None for each in inputs]

    def __call__(self, *args: Any) -> Any:
        given = trees.leaves(args)
        if [getattr(each, "shape", None) for each in given] != [sample.shape for sample in self.samples]:
            raise RuntimeError(
                f"This graph takes tensors of its samples' shapes, {[list(each.shape) for each in self.samples]}"
            )
        results = iter(_Replaying.apply(self, *given, *self.parameters))
        return trees.mapped(lambda _: next(results), self.returned)


class _Replaying(autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: _Passes, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.passes = passes
        for sample, given in zip(passes.samples, inputs, strict=False):
            if given is not sample:
                sample.detach().copy_(given)
        passes.forward.replay()
        return tuple(result.detach().clone() for result in passes.results)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        for seed, grad in zip(ctx.passes.seeds, grads, strict=True):
            if seed.is_floating_point() or seed.is_complex():
                seed.copy_(grad)
        ctx.passes.backward.replay()
        return None, *(grad if grad is None else grad.clone() for grad in ctx.passes.grads)


def graphed(function: Callable[..., Any], samples: Any, warmups: int, allows_unused: bool) -> Any:
    if not isinstance(function, Module):
        return _Passes(function, samples, warmups, allows_unused)
    if function._forward_hooks or function._forward_pre_hooks or function._backward_hooks:
        raise AssertionError("A module that is to be graphed may have no hooks yet. Register them afterwards")
    passes, plain, was_training = (
        _Passes(function, samples, warmups, allows_unused),
        function.forward,
        function.training,
    )

    def forward(*args: Any, **kwargs: Any) -> Any:
        return (passes if function.training == was_training else plain)(*args, **kwargs)

    function.forward = forward
    return function
