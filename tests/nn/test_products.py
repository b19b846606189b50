"""`nn.grad` and the grouped and scaled matrix products."""

import pytest
import torch

import clorch
from clorch._operators.neural.scaled import _scaled_mm_v2
from tests.oracle import agree, assert_matches, fail_alike, sample, with_gradients


@pytest.mark.parametrize(
    ("input_size", "weight_size", "options"),
    [
        ((2, 4, 10), (6, 2, 3), {"stride": 3, "padding": 1, "groups": 2}),
        ((3, 2, 7, 8), (4, 2, 2, 3), {"stride": (1, 2), "padding": (2, 0), "dilation": 2}),
        ((1, 3, 3, 4, 3), (3, 1, 2, 2, 1), {"groups": 3}),
    ],
)
def test_convolution_gradients(input_size, weight_size, options):
    def body(lib):
        name, functional = f"conv{len(input_size) - 2}d", lib.nn.functional
        input, weight = sample(lib, *input_size), sample(lib, *weight_size, grad=True)
        grad = sample(lib, *getattr(functional, name)(input, weight, **options).shape)
        for_input = getattr(functional.grad, f"{name}_input")(input_size, weight, grad, **options)
        for_weight = getattr(lib.nn.grad, f"{name}_weight")(input, weight_size, grad, **options)
        return with_gradients(lib, for_input, weight), for_weight

    agree(body)


def ends(lib, *values):
    return lib.tensor(values, dtype=lib.int32)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_grouped_mm(dtype):
    def body(lib):
        seen = []
        for left, right in [((16, 8), (3, 8, 8)), ((3, 8, 8), (8, 16)), ((8, 16), (16, 8)), ((3, 8, 8), (3, 8, 16))]:
            a, b = sample(lib, *left, dtype=dtype, grad=True), sample(lib, *right, dtype=dtype, grad=True)
            offs = None if a.ndim == b.ndim == 3 else ends(lib, 8, 8, 16)
            seen.append(with_gradients(lib, lib.nn.functional.grouped_mm(a, b, offs=offs), a, b))
        return seen

    agree(body)


def scaled(lib, scale_a, scale_b, recipe, dtype="float8_e4m3fn", **options):
    functional = lib.nn.functional
    a, b = (sample(lib, rows, 32).to(getattr(lib, dtype)) for rows in (16, 48))
    recipe = getattr(functional.ScalingType, recipe)
    return functional.scaled_mm(a, b.T, scale_a, recipe, scale_b, recipe, **options)


def test_scaled_mm():
    def body(lib):
        by_row = sample(lib, 16, 1), sample(lib, 1, 48), "RowWise"
        return (
            scaled(lib, lib.tensor(2.0), [lib.tensor([0.3])], "TensorWise", bias=sample(lib, 48, dtype="bfloat16")),
            scaled(lib, *by_row, "float8_e5m2", output_dtype=lib.float32),
        )

    agree(body)


def test_scaled_mm_under_its_top_level_signature():
    a, b = (sample(clorch, rows, 32).to(clorch.float8_e4m3fn) for rows in (16, 48))
    found = _scaled_mm_v2(
        a, b.T, [clorch.ones(16, 1) * 2], [1], [], [clorch.ones(1, 48)], [1], [0], None, clorch.float32
    )
    assert clorch.allclose(found, 2 * a.float() @ b.float().T, atol=1e-5)


@pytest.mark.parametrize("ranks", [(2, 2), (2, 3), (3, 2), (3, 3)])
def test_scaled_grouped_mm_scales_each_group(ranks):
    """PyTorch has it only on a GPU, so each group is compared with its `scaled_mm`."""

    def groups(lib):
        matrices = (sample(lib, 2, 16, 16, seed=seed).to(lib.float8_e4m3fn) for seed in (0, 1))
        return *matrices, sample(lib, 2, 16, seed=2), sample(lib, 2, 16, seed=3), lib.nn.functional.ScalingType.RowWise

    *operands, recipe = groups(torch)
    products = [
        torch.nn.functional.scaled_mm(a, b.T, rows[:, None], recipe, columns[None], recipe)
        for a, b, rows, columns in zip(*operands, strict=True)
    ]
    a, b, rows, columns, recipe = groups(clorch)
    join = (lambda x: clorch.cat(x.unbind(), 1)) if ranks == (2, 2) else (lambda x: x.flatten(0, 1))
    a, rows = (join(a), rows.flatten()) if ranks[0] == 2 else (a, rows)
    b, columns = (join(b), columns.flatten()) if ranks[1] == 2 else (b, columns)
    offs = ends(clorch, 16, 32) if 2 in ranks else None
    found = clorch.nn.functional.scaled_grouped_mm(a, b.mT, rows, recipe, columns, recipe, offs=offs)
    assert_matches(found, torch.stack(products) if ranks[0] == ranks[1] else torch.cat(products, ranks[0] - 2))
    with pytest.raises(RuntimeError, match="scale_a must be float32 of shape"):
        clorch.nn.functional.scaled_grouped_mm(a, b.mT, rows[1:], recipe, columns, recipe, offs=offs)


def grouped(lib, **options):
    return lib.nn.functional.grouped_mm(lib.ones(8, 4), lib.ones(2, 4, 4), **options)


@pytest.mark.parametrize(
    "body",
    [
        lambda lib: lib.nn.grad.conv1d_input((1, 2, 9), lib.ones(3, 2, 2), lib.ones(1, 3, 4)),
        lambda lib: lib.nn.grad.conv1d_weight(lib.ones(1, 2, 5), (3, 1, 2), lib.ones(1, 3, 4)),
        lambda lib: scaled(lib, lib.ones(1), lib.ones(1), "TensorWise", "float32"),
        lambda lib: scaled(lib, lib.ones(2), lib.ones(1), "TensorWise"),
        lambda lib: scaled(lib, lib.ones(1).double(), lib.ones(1), "TensorWise"),
        lambda lib: scaled(lib, lib.ones(1), lib.ones(1), "TensorWise", bias=lib.ones(2)),
        lambda lib: scaled(lib, lib.ones(16, 1), lib.ones(1, 48), "BlockWise1x128"),
        lambda lib: grouped(lib),
        lambda lib: grouped(lib, offs=lib.tensor([4, 8])),
        lambda lib: grouped(lib, offs=ends(lib, 8)),
        lambda lib: grouped(lib, offs=ends(lib, 4, 8), bias=lib.ones(2, 4)),
        lambda lib: grouped(lib, offs=ends(lib, 4, 8), out_dtype=lib.float16),
        lambda lib: lib.nn.functional.grouped_mm(lib.ones(2, 4, 4).double(), lib.ones(2, 4, 4).double()),
        lambda lib: lib.nn.functional.grouped_mm(lib.ones(2, 4, 8), lib.ones(2, 4, 4)),
    ],
)
def test_bad_arguments(body):
    fail_alike(body)


def test_gradients_of_a_wide_weight():
    def body(lib):
        inputs, weight = sample(lib, 4, 256, 8, dtype="float64"), sample(lib, 128, 8, dtype="float64", grad=True)
        other = sample(lib, 128, 3, dtype="float64", grad=True)
        return with_gradients(lib, lib.nn.functional.linear(inputs, weight) @ other, weight, other)

    agree(body)
