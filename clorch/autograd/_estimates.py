"""Three ways to the same Jacobian: differences, backward passes and tangents. A complex number is two real ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.formats import strided
from clorch._core.tensor.making import is_hollow, numbers_of
from clorch._operators.construction import tensor
from clorch.autograd._backward import grad

Matrix = np.ndarray[Any, Any]
# By the positions of an output and an input. There is a row for each step of the input, and a column for each seed.
Blocks = dict[tuple[int, int], Matrix]


def tupled(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, tuple | list) else (given,)


def requiring_grad(items: Sequence[Any]) -> dict[int, Tensor]:
    return {index: item for index, item in enumerate(items) if isinstance(item, Tensor) and item.requires_grad}


def unwrapped(source: Tensor, plain: Tensor) -> Any:
    """A wrapper's elements, in a tensor that is made from `plain`, and so is a batch if that is."""
    if not is_hollow(source) or source.layout is not strided:
        return source
    copy = plain.new_zeros(source.shape, dtype=source.dtype, device=source.device)
    copy.copy_(source.detach())
    return copy


def reals_of(source: Tensor) -> Matrix:
    if source.layout is not strided:
        source = source.detach().to_dense()
    numbers = numbers_of(unwrapped(source, tensor(0.0)) if is_hollow(source) else source)
    return (
        np.array(numbers, np.complex128 if source.is_complex() else np.float64, order="C").reshape(-1).view(np.float64)
    )


def from_reals(reals: Matrix, like: Tensor) -> Tensor:
    values = reals.view(np.complex128) if like.is_complex() else reals
    return tensor(values.reshape(like.shape), dtype=like.dtype, device=like.device)


def _with_every_element(sparse: Any) -> Any:
    """A tensor of the same shape and layout that stores all its elements."""
    values = sparse._values() if sparse.is_sparse else sparse.values()
    dense_dim = sparse.dense_dim()
    block = values.shape[values.ndim - dense_dim - 2 : values.ndim - dense_dim] if "_bs" in str(sparse.layout) else None
    ones = from_reals(np.ones(sparse.numel() * (1 + sparse.is_complex())), sparse)
    return ones.to_sparse(layout=sparse.layout, blocksize=block, dense_dim=dense_dim)


class Directions:
    """The directions in which a tensor is probed: each of its axes, or one random direction."""

    def __init__(self, like: Tensor, rng: np.random.Generator | None, pattern: Tensor | None = None) -> None:
        self.size = like.numel() * (2 if like.is_complex() else 1)
        self.random = None if rng is None else rng.random(self.size)
        if self.random is not None:
            if pattern is not None:
                self.random = reals_of(from_reals(self.random, like).sparse_mask(pattern))
            self.random /= np.linalg.norm(self.random) or 1.0
        self.count = self.size if rng is None else min(self.size, 1)
        # Along a random direction the errors of all elements add up.
        self.weight = 1.0 if self.random is None else float(self.random.sum())

    def vector(self, index: int) -> Matrix:
        return np.eye(1, self.size, index)[0] if self.random is None else self.random

    def project(self, reals: Matrix) -> Any:
        return reals if self.random is None else reals @ self.random


class Jacobian:
    """That of `outputs`, which `func` gave for `arguments`. With `masked`, only stored sparse entries vary."""

    def __init__(
        self,
        func: Callable[..., Any],
        arguments: tuple[Any, ...],
        inputs: Mapping[int, Tensor],
        outputs: Mapping[int, Tensor],
        fast_mode: bool = False,
        masked: bool = False,
    ) -> None:
        self.func, self.arguments, self.inputs, self.outputs = func, arguments, inputs, outputs
        self.patterns = {
            index: each.detach() if masked else _with_every_element(each.detach())
            for index, each in inputs.items()
            if each.layout is not strided
        }
        rng = np.random.default_rng(0) if fast_mode else None
        self.steps = {index: Directions(each, rng, self.patterns.get(index)) for index, each in inputs.items()}
        self.seeds = {index: Directions(each, rng) for index, each in outputs.items()}

    def _blocks(self) -> Blocks:
        return {(o, i): np.zeros((self.steps[i].count, self.seeds[o].count)) for o in self.outputs for i in self.inputs}

    def called_with(self, replaced: Mapping[int, Tensor]) -> tuple[Any, ...]:
        return tupled(self.func(*[replaced.get(index, each) for index, each in enumerate(self.arguments)]))

    def _outputs_at(self, i: int, reals: Matrix) -> dict[int, Matrix]:
        moved = from_reals(reals, self.inputs[i])
        replaced: dict[int, Tensor] = {}
        if i in self.patterns:
            replaced[i] = moved.sparse_mask(
                self.patterns[i].coalesce() if self.inputs[i].is_sparse else self.patterns[i]
            )
            replaced[i].requires_grad_()
        else:  # In place, since the function may reach the tensor by another way than its argument.
            self.inputs[i].data.copy_(moved)
        returned = self.called_with(replaced)
        for o, output in self.outputs.items():
            if (returned[o].shape, returned[o].dtype) != (output.shape, output.dtype):
                raise AssertionError(
                    f"Output {o} was {output.dtype} {list(output.shape)}, and is {returned[o].dtype} "
                    f"{list(returned[o].shape)} once input {i} has moved by eps"
                )
        return {o: reals_of(returned[o]) for o in self.outputs}

    def by_differences(self, eps: float) -> Blocks:
        blocks = self._blocks()
        for i, input in self.inputs.items():
            original, centre = input.detach().clone(), reals_of(input)
            try:
                for row in range(self.steps[i].count):
                    step = eps * self.steps[i].vector(row)
                    above, below = self._outputs_at(i, centre + step), self._outputs_at(i, centre - step)
                    for o in self.outputs:
                        blocks[o, i][row] = self.seeds[o].project((above[o] - below[o]) / (2 * eps))
            finally:
                if i not in self.patterns:
                    input.data.copy_(original)
        return blocks

    def gradients(self, output: Tensor, seed: Tensor) -> dict[int, Tensor]:
        if not output.requires_grad:
            return {}
        found = grad(output, self.inputs.values(), seed, retain_graph=True, allow_unused=True)
        return {i: unwrapped(each, seed) for i, each in zip(self.inputs, found, strict=True) if each is not None}

    def by_backward_passes(self) -> Blocks:
        blocks = self._blocks()
        for o, output in self.outputs.items():
            for column in range(self.seeds[o].count):
                for i, found in self.gradients(output, from_reals(self.seeds[o].vector(column), output)).items():
                    blocks[o, i][:, column] = self.steps[i].project(reals_of(found))
        return blocks

    def tangents(self, given: Mapping[int, Tensor]) -> dict[int, Tensor]:
        """Those of the outputs, where the inputs that `given` names are dual. No input requires grad."""
        from clorch.autograd import forward_ad

        with forward_ad.dual_level():
            primals = {i: input.detach() for i, input in self.inputs.items()}
            returned = self.called_with(primals | {i: forward_ad.make_dual(primals[i], given[i]) for i in given})
            found = {o: forward_ad.unpack_dual(returned[o]).tangent for o in self.outputs}
        return {o: returned[o].new_zeros(returned[o].shape) if each is None else each for o, each in found.items()}

    def zero_tangents(self) -> dict[int, Tensor]:
        return {i: input.new_zeros(input.shape) for i, input in self.inputs.items()}

    def by_tangents(self) -> Blocks:
        blocks = self._blocks()
        for i, input in self.inputs.items():
            for row in range(self.steps[i].count):
                given = self.zero_tangents() | {i: from_reals(self.steps[i].vector(row), input)}
                for o, tangent in self.tangents(given).items():
                    blocks[o, i][row] = self.seeds[o].project(reals_of(tangent))
        return blocks
