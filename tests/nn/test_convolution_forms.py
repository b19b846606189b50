"""The forms that compiled convolutions take on the CPU give PyTorch's values and derivatives."""

import pytest

import clorch
from clorch._runtime.execute import cache
from tests.oracle import agree, sample

# Function, input shape, weight shape, options.
CASES = {
    "depthwise": (
        "conv2d",
        (2, 4, 7, 6),
        (4, 1, 3, 2),
        {"stride": (2, 1), "padding": 1, "dilation": (1, 2), "groups": 4},
    ),
    "multiplier": ("conv1d", (2, 3, 9), (6, 1, 4), {"padding": "same", "groups": 3}),
    "merged in parts": ("conv2d", (1, 72, 4, 4), (18, 12, 2, 2), {"groups": 6}),
    "3-D": (
        "conv3d",
        (2, 2, 6, 4, 3),
        (3, 2, 2, 3, 1),
        {"stride": (3, 1, 2), "padding": (1, 1, 0), "dilation": (2, 1, 1)},
    ),
    "3-D grouped": ("conv3d", (1, 4, 3, 3, 3), (6, 2, 2, 2, 2), {"groups": 2}),
    "3-D depthwise": ("conv3d", (1, 2, 3, 3, 3), (2, 1, 2, 2, 1), {"groups": 2}),
    "tiny image": ("conv2d", (2, 4, 2, 2), (6, 2, 3, 3), {"padding": 1, "groups": 2}),
    "tiny transposed": ("conv_transpose2d", (2, 3, 1, 2), (3, 2, 4, 3), {"stride": 2, "dilation": (1, 2)}),
    "transposed": (
        "conv_transpose2d",
        (2, 3, 3, 4),
        (3, 2, 4, 3),
        {"stride": 2, "padding": 1, "output_padding": (0, 1)},
    ),
    "transposed depthwise": (
        "conv_transpose1d",
        (2, 3, 4),
        (3, 1, 3),
        {"dilation": 3, "output_padding": 2, "groups": 3},
    ),
    "transposed 3-D": (
        "conv_transpose3d",
        (1, 4, 2, 2, 3),
        (4, 3, 2, 2, 2),
        {"stride": 2, "output_padding": 1, "groups": 2},
    ),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("case", CASES)
def test_values_and_two_derivatives(case):
    name, *shapes, options = CASES[case]

    def body(lib):
        operands = [sample(lib, *shape, dtype="float64", grad=True) for shape in shapes]
        result = getattr(lib.nn.functional, name)(*operands, **options)
        first = lib.autograd.grad(result.sin().sum(), operands, create_graph=True)
        return result, first, lib.autograd.grad(sum(grad.square().sum() for grad in first), operands)

    agree(body)


@pytest.mark.parametrize(("side", "stride"), [(2, 1), (4, 2)])
def test_tiny_images_avoid_the_reversed_window_for_which_xla_has_no_fast_loop(side, stride):
    images = clorch.ones(2, 4, side, side, requires_grad=True)
    clorch.kernel_cache.clear()
    with clorch.executor("hot"):
        clorch.nn.Conv2d(4, 4, 3, stride, padding=1)(images).square().sum().backward()
    (executable,) = (each for each in cache.executables.values() if len(each.program.steps) > 3)
    assert "rhs_reversal" not in executable.compiled.as_text()
