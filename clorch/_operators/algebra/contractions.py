"""`einsum` and its kin, as a chain of batched matrix products."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from clorch._core.dispatch.define import overridable
from clorch._core.dispatch.destinations import Form
from clorch._operators.algebra import subscripts
from clorch._operators.algebra.subscripts import Labels
from clorch._operators.arguments import require_tensors
from clorch._operators.toolkit import METHOD, OUT, Array, Promote, Tensor, checks, composite, on_numpy, op
from clorch._runtime.host import blas
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.system.deferred import jax

# Changes the list of operands that remain.
_Step = Callable[[list[Any]], None]


def _contracted(left: Array, right: Array, left_labels: Labels, right_labels: Labels, labels: Labels) -> Array:
    """Sum over the labels that the result lacks. Both operands must have those."""
    batch = [label for label in labels if label in left_labels and label in right_labels]
    rows = [label for label in left_labels if label not in right_labels]
    columns = [label for label in right_labels if label not in left_labels]
    summed = [label for label in left_labels if label not in labels]
    if on_numpy():
        sizes = dict(zip(left_labels + right_labels, left.shape + right.shape, strict=True))
        left = _as_matrices(left, left_labels, batch, rows, summed)
        right = _as_matrices(right, right_labels, batch, summed, columns)
        result = (blas.matmul(left, right) if summed else left * right).reshape(
            [sizes[label] for label in batch + rows + columns]
        )
    else:
        summed_axes, batch_axes = ((_axes(left_labels, group), _axes(right_labels, group)) for group in (summed, batch))
        result = jax.lax.dot_general(left, right, (summed_axes, batch_axes))
    return result.transpose(_axes(batch + rows + columns, labels))


def _axes(labels: Sequence[int], chosen: Sequence[int]) -> Shape:
    return tuple(map(labels.index, chosen))


def _as_matrices(array: Array, labels: Labels, batch: list[int], rows: list[int], columns: list[int]) -> Array:
    array = array.transpose(_axes(labels, batch + rows + columns))
    start, split = len(batch), len(batch) + len(rows)
    shape = array.shape
    return blas.readable(array.reshape(*shape[:start], math.prod(shape[start:split]), math.prod(shape[split:])))


def _left_gradient(grad: Array, right: Array, left_labels: Labels, right_labels: Labels, labels: Labels) -> Array:
    return _contracted(grad, right, labels, right_labels, left_labels)


def _right_gradient(grad: Array, left: Array, left_labels: Labels, right_labels: Labels, labels: Labels) -> Array:
    return _contracted(left, grad, left_labels, labels, right_labels)


def _contracted_shape(
    left_spec: Spec, right_spec: Spec, left_labels: Labels, right_labels: Labels, labels: Labels
) -> Shape:
    sizes, known = left_spec.shape + right_spec.shape, left_labels + right_labels
    return tuple([sizes[known.index(label)] for label in labels])


# PyTorch calls `bmm` here, so autocast and the messages know it by that name.
@op(
    name="bmm",
    promote=Promote.MATMUL,
    portable=True,
    gradient={"left": _left_gradient, "right": _right_gradient},
    shape=_contracted_shape,
    depth=lambda left_spec, left_labels, labels: math.prod(
        [size for size, label in zip(left_spec.shape, left_labels, strict=True) if label not in labels]
    ),
)
def _contract(left: Array, right: Array, left_labels: Labels, right_labels: Labels, labels: Labels) -> Array:
    return _contracted(left, right, left_labels, right_labels, labels)


class _Schedule:
    """The steps that evaluate one equation on operands of given shapes."""

    def __init__(self, equation: str, shapes: Sequence[Shape]) -> None:
        self.terms, self.output, self.sizes = subscripts.parse(equation, shapes)
        self.steps: list[_Step] = []
        for index, shape in enumerate(shapes):
            own_sizes = dict(zip(self.terms[index], shape, strict=True))
            self._take_diagonals(index)
            self._drop_broadcast(index, own_sizes)
        if len(shapes) == 1:
            self._sum_unshared(0)
        while len(self.terms) > 1:
            self._merge(*min(itertools.combinations(range(len(self.terms)), 2), key=self._cost))
        # Even the identity makes a view, as an operand is never returned itself.
        if len(shapes) == 1 or self.terms[0] != self.output:
            self._call(0, self.output, "permute", _axes(self.terms[0], self.output))

    def _call(self, index: int, labels: Sequence[int], method: str, *arguments: Any) -> None:
        def step(operands: list[Any]) -> None:
            operands[index] = getattr(operands[index], method)(*arguments)

        self.steps.append(step)
        self.terms[index] = tuple(labels)

    def _take_diagonals(self, index: int) -> None:
        for label in self.terms[index]:
            labels = self.terms[index]
            axes = [axis for axis, each in enumerate(labels) if each == label][:2]
            if len(axes) == 2:
                others = [each for axis, each in enumerate(labels) if axis not in axes]
                self._call(index, [*others, label], "diagonal", 0, *axes)

    def _drop_broadcast(self, index: int, own: dict[int, int]) -> None:
        kept = [label for label in self.terms[index] if own[label] == self.sizes[label]]
        if len(kept) < len(self.terms[index]):
            self._call(index, kept, "view", [own[label] for label in kept])

    def _needed_beyond(self, indices: Collection[int]) -> set[int]:
        return set(self.output).union(*(labels for index, labels in enumerate(self.terms) if index not in indices))

    def _sum_unshared(self, index: int) -> None:
        labels, needed = self.terms[index], self._needed_beyond([index])
        axes = [axis for axis, label in enumerate(labels) if label not in needed]
        if axes:
            self._call(index, [label for label in labels if label in needed], "sum", axes)

    def _cost(self, pair: tuple[int, int]) -> tuple[bool, int]:
        """Pairs that share a label come first, and of those the one with the fewest multiplications."""
        left, right = (set(self.terms[index]) for index in pair)
        return left.isdisjoint(right), math.prod(self.sizes[label] for label in left | right)

    def _in_output_order(self, labels: Collection[int]) -> Labels:
        order = (*self.output, *self.sizes)
        return tuple(sorted(labels, key=order.index))

    def _merge(self, first: int, second: int) -> None:
        self._sum_unshared(first)
        self._sum_unshared(second)
        left, right, needed = set(self.terms[first]), set(self.terms[second]), self._needed_beyond([first, second])
        if all(self.sizes[label] == 1 for label in (left | right) - needed):
            self._multiply(first, second, self._in_output_order((left | right) & needed))
            return
        batch, rows, columns = map(self._in_output_order, (left & right & needed, left - right, right - left))
        swapped = columns + rows == self._in_output_order(rows + columns)
        labels = batch + (columns + rows if swapped else rows + columns)
        self._combine(first, second, labels, _contract, self.terms[first], self.terms[second], labels)

    def _multiply(self, first: int, second: int, labels: Labels) -> None:
        for index in (first, second):
            own = self.terms[index]
            if own != labels:
                ordered = self._in_output_order(own)
                self._call(index, ordered, "permute", _axes(own, ordered))
                self._call(index, labels, "view", [self.sizes[label] if label in own else 1 for label in labels])
        self._combine(first, second, labels, Tensor.__mul__)

    def _combine(self, first: int, second: int, labels: Labels, function: Callable[..., Any], *arguments: Any) -> None:
        def step(operands: list[Any]) -> None:
            operands[first] = function(operands[first], operands.pop(second), *arguments)

        self.steps.append(step)
        self.terms[first] = labels
        del self.terms[second]


_schedule = functools.lru_cache(maxsize=4096)(_Schedule)


@composite()
def einsum(*args: Any) -> Any:
    if len(args) < 2:
        raise ValueError("einsum(): give an equation and its operands, or operands and their sublists")
    equation, given = subscripts.from_sublists(args) if isinstance(args[0], Tensor) else (args[0], args[1:])
    operands = list(given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given)
    if not isinstance(equation, str):
        raise TypeError(f"einsum(): argument 'equation' must be str, not {type(equation).__name__}")
    for index, operand in enumerate(operands):
        if not isinstance(operand, Tensor):
            raise TypeError(f"einsum(): expected Tensor as operand {index}, but got {type(operand).__name__}")
    for step in _schedule(equation, tuple([operand._layout.shape for operand in operands])).steps:
        step(operands)
    return operands[0]


def _paired_dims(dims: Any, left_ndim: int, right_ndim: int) -> tuple[Shape, Shape]:
    if isinstance(dims, Tensor):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    if isinstance(dims, tuple | list):
        left, right = dims
        return checks.wrap_dims(left, left_ndim), checks.wrap_dims(right, right_ndim)
    if not isinstance(dims, int) or not 0 <= dims <= min(left_ndim, right_ndim):
        raise RuntimeError(
            f"tensordot expects dims to be two lists, or an int from 0 to {min(left_ndim, right_ndim)}, but got {dims}"
        )
    return tuple(range(left_ndim - dims, left_ndim)), tuple(range(dims))


@composite(OUT)
def _tensordot(a: Tensor, b: Tensor, dims: Any) -> Any:
    require_tensors("tensordot", b=b)
    left_dims, right_dims = _paired_dims(dims, a.ndim, b.ndim)
    if len(left_dims) != len(right_dims):
        raise RuntimeError(f"tensordot: both dimension lists should have the same length: {left_dims}, {right_dims}")
    for left, right in zip(left_dims, right_dims, strict=True):
        sizes = a.size(left), b.size(right)
        if sizes[0] == sizes[1]:
            continue
        if 1 not in sizes:
            raise RuntimeError(
                f"Cannot contract dim {left} of the first tensor (size {sizes[0]}) with dim "
                f"{right} of the second (size {sizes[1]})"
            )
        a, b = a.sum(left, True, dtype=a.dtype), b.sum(right, True, dtype=b.dtype)
    shared = dict(zip(right_dims, left_dims, strict=True))
    left_labels = tuple(range(a.ndim))
    right_labels = tuple(shared.get(dim, a.ndim + dim) for dim in range(b.ndim))
    labels = tuple(label for label in left_labels + right_labels if label not in left_dims)
    return _contract(a, b, left_labels, right_labels, labels)


@overridable
def tensordot(a: Tensor, b: Tensor, dims: Any = 2, out: Tensor | None = None) -> Any:
    return _tensordot(a, b, dims, out=out)


@composite(METHOD | OUT | Form.EXACT_OUT)
def inner(input: Tensor, other: Tensor) -> Any:
    require_tensors("inner", other=other)
    if not input.ndim or not other.ndim:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(f"inner(): the shapes {list(input.shape)} and {list(other.shape)} end in different sizes")
    return _tensordot(input, other, ([-1], [-1]))
