"""Matrix products."""

import math

import pytest

from tests.loops.trials import check, check_specials, seeds

DTYPES = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
# Those of tiles, bands, panels and blocks.
HEIGHTS, DEPTHS, WIDTHS = (6, 24, 48, 100, 384, 800), (16, 64, 256, 600), (4, 16, 48, 64, 128, 530)


@DTYPES
@seeds()
def test_linear(seed, dtype):
    def program(t):
        t.uses("multiply")
        height, depth, width = t.sizes(2e7, HEIGHTS, DEPTHS, WIDTHS)
        rows = t.choice([[height], [height], [2, height], [height, 1, 3], []])
        return t.F.linear(t.tensor(*rows, depth), t.tensor(width, depth), t.tensor(width) if t.chance() else None)

    check(program, seed, dtype)


@DTYPES
@seeds()
def test_matmul(seed, dtype):
    def program(t):
        t.uses("multiply")
        batch = t.sizes(24, *[(3,)] * t.randint(0, 3))
        height, depth, width = t.sizes(1e7 / math.prod(batch), HEIGHTS, DEPTHS, WIDTHS)
        return t.tensor(*t.broadcasting(batch), height, depth) @ t.tensor(*t.broadcasting(batch), depth, width)

    check(program, seed, dtype)


@seeds(3)
def test_bmm_and_einsum(seed):
    def program(t):
        t.uses("multiply")
        batch, height, depth, width = t.sizes(3e6, (9,), HEIGHTS, DEPTHS, WIDTHS)
        left, right = t.tensor(batch, height, depth), t.tensor(batch, depth, width)
        return t.lib.bmm(left, right), t.lib.einsum("bik,bkj->ji", left, right)

    check(program, seed)


@DTYPES
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("sizes", [(3, 700, 400), (24, 530, 528), (2, 16385, 3), (500, 300, 2), (770, 260, 130)])
def test_streamed_dotted_and_packed_forms(sizes, is_transposed, dtype):
    def program(t):
        t.uses("multiply")
        height, depth, width = sizes
        right = t.normal(width, depth, grad=True).T if is_transposed else t.normal(depth, width, grad=True)
        return t.normal(height, depth, grad=True) @ right

    check(program, 0, dtype)


@DTYPES
@pytest.mark.parametrize("sizes", [(0, 3, 4), (3, 0, 4), (3, 4, 0), (0, 0, 0)])
def test_empty(sizes, dtype):
    def program(t):
        height, depth, width = sizes
        x = t.tensor(2, height, depth)
        return t.F.linear(x, t.tensor(width, depth), t.tensor(width)), x @ t.tensor(2, depth, width)

    check(program, 0, dtype)


@pytest.mark.parametrize("height", [2, 31])
@pytest.mark.parametrize("special", [math.nan, math.inf])
def test_a_special_value_stays_in_its_row_and_column(special, height):
    def program(t):
        left, right = t.normal(height, 37), t.normal(21, 37)
        left[-1, -1], right[-1, 0] = special, -special
        return left @ right.T, left @ right.T.contiguous()

    check_specials(program)
