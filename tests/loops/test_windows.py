"""Convolutions and max pooling."""

import math

import numpy as np
import pytest
import torch

from clorch._operators.neural import convolution_forms
from tests.loops.trials import check, check_specials, seeds


@pytest.fixture(autouse=True)
def tiny_convolutions_reach_the_loops(monkeypatch):
    monkeypatch.setattr(convolution_forms, "_MOST_TINY_WINDOWS", 0)


def plain_for_pytorch(t, *tensors):
    """Its float64 kernels refuse some layouts in the backward pass."""
    return [each.clone(memory_format=torch.contiguous_format) if t.lib is torch else each for each in tensors]


def channels(t, spatial):
    """Groups, and the input's and the output's channels in each."""
    groups = t.choice([1, 1, 2, 3])
    edges = (4, 16, 70, 128) if spatial < 3 and groups == 1 else (4, 17)
    return groups, *t.sizes(3000, edges, edges)


def geometry(t, spatial):
    """Kernel, stride, dilation and padding."""
    choices = ([1, 2, 3, 3, 4], [1, 1, 2, 3, 4], [1, 1, 2, 3], [0, 0, 1, 2, 4])
    return [[t.choice(each) for _ in range(spatial)] for each in choices]


@seeds(12)
def test_convolution(seed):
    def program(t):
        spatial = t.randint(1, 3)
        (groups, ins, outs), (kernel, stride, dilation, padding) = channels(t, spatial), geometry(t, spatial)
        spare = (300, 20, 6)[spatial - 1]
        sizes = [
            max(1, gap * (taps - 1) + 1 - 2 * pad) + t.choice([0, t.randint(0, spare)])
            for taps, gap, pad in zip(kernel, dilation, padding, strict=True)
        ]
        if t.chance(0.15):
            stride, padding = 1, "same"
        if groups == 1 or outs >= 4:
            t.uses("multiply")
        x = t.tensor(*t.choice([[], [1], [2], [5]]), groups * ins, *sizes)
        weight, bias = t.tensor(groups * outs, ins, *kernel), t.tensor(groups * outs) if t.chance() else None
        x, weight = plain_for_pytorch(t, x, weight)
        return getattr(t.F, f"conv{spatial}d")(x, weight, bias, stride, padding, dilation, groups)

    check(program, seed)


@seeds(12)
def test_transposed_convolution(seed):
    def program(t):
        spatial = t.randint(1, 3)
        (groups, ins, outs), (kernel, stride, dilation, padding) = channels(t, spatial), geometry(t, spatial)
        sizes = [t.choice([1, t.randint(1, (200, 14, 5)[spatial - 1])]) for _ in kernel]
        padding = [min(pad, (taps + size - 2) // 2) for pad, taps, size in zip(padding, kernel, sizes, strict=True)]
        extra = [t.randrange(max(pair)) for pair in zip(stride, dilation, strict=True)]
        if groups == 1 or ins >= 4:
            t.uses("multiply")
        x = t.tensor(*t.choice([[], [1], [3]]), groups * ins, *sizes)
        weight, bias = t.tensor(groups * ins, outs, *kernel), t.tensor(groups * outs) if t.chance() else None
        x, weight = plain_for_pytorch(t, x, weight)
        return getattr(t.F, f"conv_transpose{spatial}d")(x, weight, bias, stride, padding, extra, groups, dilation)

    check(program, seed)


@seeds()
def test_max_pool(seed):
    def program(t):
        t.uses("max_pool", "max_pool_gradient")
        kernel = [t.randint(1, 5) for _ in range(t.randint(1, 2))]
        stride, padding = [t.randint(1, 4) for _ in kernel], [t.randint(0, taps // 2) for taps in kernel]
        sizes = [max(1, taps - 2 * pad) + t.choice([0, 3, 24]) for taps, pad in zip(kernel, padding, strict=True)]
        x = t.tensor(t.size(4), t.size(16, 40), *sizes)
        return getattr(t.F, f"max_pool{len(kernel)}d")(x, kernel, stride, padding, ceil_mode=t.chance())

    check(program, seed)


def test_max_pool_with_ties_and_special_values():
    def program(t):
        values = t.numbers.choice([-math.inf, -math.inf, -math.inf, 0, 1, math.inf, math.nan], (2, 19, 7, 6))
        return t.F.max_pool2d(t.of(values, grad=True), (3, 2), (2, 1), 1, ceil_mode=True)

    check_specials(program)


def test_an_empty_batch():
    check(lambda t: t.F.max_pool2d(t.F.conv2d(t.tensor(0, 3, 6, 6), t.tensor(4, 3, 3, 3), t.tensor(4)), 2), 0)


def test_a_nan_reaches_only_the_windows_that_hold_it():
    def program(t):
        image = t.numbers.standard_normal((2, 5, 9, 9))
        image[1, 2, 4, 8] = np.nan
        x, weight = t.of(image), t.normal(5, 5, 3, 3)
        return t.F.conv2d(x, weight, None, 2, 1), t.F.conv_transpose2d(x, weight, None, 2, 1)

    check_specials(program)
