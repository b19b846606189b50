"""The affine and bilinear maps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from clorch._core.dispatch.apply import KernelNode
from clorch._core.tape.hooks import RemovableHandle
from clorch._operators.products import as_rows, product, summed_outer_products
from clorch._operators.shapes import fits, product_shape
from clorch._operators.toolkit import OUT, Array, Loops, Promote, checks, op
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.loops import arrays as looped

__all__ = ["bilinear", "linear"]


def _input_gradient(grad: Array, weight: Array) -> Array:
    return product(grad, weight) if weight.ndim == 2 else grad[..., None] * weight


def _weight_gradient(grad: Array, input: Array, weight_spec: Spec) -> Array:
    return summed_outer_products(grad, input) if weight_spec.ndim == 2 else grad.reshape(-1) @ as_rows(input)


class _LinearNode(KernelNode):
    """PyTorch has `addmm(bias, input, weight.t())` here, between views that make the input a matrix. Hooks see that."""

    # The operands of which PyTorch saves a view, and so does not see new `data`.
    saves_views = (1,)

    def turn_of(self, index: int) -> int:
        return (index + 1) % 3

    def register_hook(self, fn: Callable[..., Any]) -> RemovableHandle:
        def as_addmm(grads: Any, outputs: Any) -> Any:
            new = fn((*grads[2:], grads[0], _transposed(grads[1])), outputs)
            return None if new is None else (*new[-2:-1], *map(_transposed, new[-1:]), *new[:-2])

        def as_view(outputs: Any) -> Any:
            grad = outputs[0]
            new = fn((None if grad is None else grad.reshape(-1, grad.size(-1)),), outputs)
            return None if new is None else [None if each is None else each.reshape(grad.shape) for each in new]

        input, weight = self.recipe.kernel.inputs[:2]
        return self.register_prehook(as_view) if input.ndim != weight.ndim == 2 else super().register_hook(as_addmm)


def _transposed(grad: Any) -> Any:
    return None if grad is None else grad.t()


def _linear_shape(input_spec: Spec, weight_spec: Spec, bias_spec: Spec | None) -> Shape | None:
    shape = product_shape(input_spec.shape, weight_spec.shape[::-1]) if weight_spec.ndim <= 2 else None
    return shape if shape is not None and fits(bias_spec, shape) else None


_LINEAR_LOOPS = Loops(
    lambda input, weight, bias: looped.product(input, weight.T, bias),
    {
        "input": lambda grad, weight: looped.product(grad, weight),
        "weight": lambda grad, input: looped.outer_products(grad, input),
        "bias": lambda grad: grad,
    },
    when=lambda weight_spec, bias_spec: (
        weight_spec.ndim == 2 and (not bias_spec or bias_spec.shape == weight_spec.shape[:1])
    ),
    takes_bfloat16=True,
)


@op(
    OUT,
    promote=Promote.MATMUL,
    portable=True,
    gradient={"input": _input_gradient, "weight": _weight_gradient, "bias": lambda grad: grad},
    node="AddmmBackward0",
    node_kind=_LinearNode,
    shape=_linear_shape,
    loops=_LINEAR_LOOPS,
    depth=lambda input_spec: input_spec.shape[-1],
)
def linear(input: Array, weight: Array, bias: Array | None = None) -> Array:
    if input.ndim < 1 or weight.ndim not in (1, 2):
        raise RuntimeError(
            f"linear needs an input of 1D or more and a 1D or 2D weight, not {input.ndim}D and {weight.ndim}D"
        )
    if input.shape[-1] != weight.shape[-1]:
        shapes = ("x".join(map(str, shape)) for shape in (as_rows(input).shape, weight.shape[::-1]))
        raise RuntimeError(
            "The shapes cannot be multiplied ({} and {}): the input's last size must equal in_features".format(*shapes)
        )
    if weight.ndim == 2 and input.size == input.shape[-1] > 0:
        # For a single row XLA's other form is up to six times slower, and decoding is made of these.
        result = product(weight, input.reshape(-1)).reshape(*input.shape[:-1], weight.shape[0])
    else:
        result = product(input, weight.T)
    if bias is None:
        return result
    checks.require_broadcastable_to(bias.shape, result.shape)
    return result + bias


@op(promote=Promote.MATMUL, portable=True)
def bilinear(input1: Array, input2: Array, weight: Array, bias: Array | None = None) -> Array:
    if (
        input1.shape[:-1] != input2.shape[:-1]
        or weight.ndim != 3
        or weight.shape[1:] != input1.shape[-1:] + input2.shape[-1:]
    ):
        shapes = ", ".join(str(list(each.shape)) for each in (input1, input2, weight))
        raise RuntimeError(f"bilinear needs inputs and a weight of shapes (*, A), (*, B) and (O, A, B), not {shapes}")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(f"bilinear needs a bias of shape [{len(weight)}], not {list(bias.shape)}")
    totals = ((as_rows(input1) @ weight) * as_rows(input2)).sum(-1, dtype=weight.dtype)
    result = totals.T.reshape(*input1.shape[:-1], weight.shape[0])
    return result if bias is None else result + bias
