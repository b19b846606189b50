"""The gradients of convolutions, as functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from clorch._core.support.missing import missing_names
from clorch._core.tensor import checks
from clorch._core.tensor.base import Tensor
from clorch._operators.neural.transposed_convolution import output_padding_for
from clorch._operators.neural.windows import Sizes
from clorch.nn import functional as F

__all__ = ["conv1d_input", "conv1d_weight", "conv2d_input", "conv2d_weight", "conv3d_input", "conv3d_weight"]


def _output_padding(
    rank: int, shapes: Sequence[Sequence[int]], stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> list[int]:
    """How much of the input lies beyond the last window. `shapes` are those of the input, weight and result."""
    input, weight, result = shapes
    mismatch = f"A {rank}D convolution of {list(input)} with a weight of {list(weight)} does not give {list(result)}"
    if any(len(shape) != rank + 2 for shape in shapes) or (result[0], result[1], input[1]) != (
        input[0],
        weight[0],
        weight[1] * groups,
    ):
        raise RuntimeError(mismatch)
    settings = {"stride": stride, "padding": padding, "dilation": dilation}
    window = [checks.per_dim(given, rank, name) for name, given in settings.items()]
    try:
        return output_padding_for(result[2:], input[2:], weight[2:], *window)
    except ValueError:
        raise RuntimeError(mismatch) from None


def _define(rank: int) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    def for_input(
        input_size: Sequence[int],
        weight: Tensor,
        grad_output: Tensor,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient with respect to an input of `input_size`."""
        extra = _output_padding(rank, (input_size, weight.shape, grad_output.shape), stride, padding, dilation, groups)
        convolve = getattr(F, f"conv_transpose{rank}d")
        return convolve(grad_output, weight, None, stride, padding, extra, groups, dilation)

    def for_weight(
        input: Tensor,
        weight_size: Sequence[int],
        grad_output: Tensor,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient with respect to a weight of `weight_size`."""
        _output_padding(rank, (input.shape, weight_size, grad_output.shape), stride, padding, dilation, groups)
        # It is a convolution too, in which the batch swaps roles with the channels and the stride with the dilation.
        swapped = input.unflatten(1, (groups, weight_size[1])).transpose(0, 2).flatten(1, 2)
        convolve = getattr(F, f"conv{rank}d")
        result = convolve(swapped, grad_output.transpose(0, 1), None, dilation, padding, stride, groups)
        return result.transpose(0, 1)[tuple(map(slice, weight_size))].contiguous()

    for function, operand in ((for_input, "input"), (for_weight, "weight")):
        function.__name__ = function.__qualname__ = f"conv{rank}d_{operand}"
    return for_input, for_weight


conv1d_input, conv1d_weight = _define(1)
conv2d_input, conv2d_weight = _define(2)
conv3d_input, conv3d_weight = _define(3)

__getattr__ = missing_names(__name__)
