import pytest

import clorch
from tests.oracle import agree, fail_alike

FILLS = [
    ("uniform_", (3, 4), (-2, 3)),
    ("normal_", (5, 7), (1, 0.5)),
    ("trunc_normal_", (5, 7), ()),
    ("trunc_normal_", (3, 4), (0.5, 2, -1, 3)),
    ("trunc_normal_", (5, 7), (0, 1, 1.5, 3)),
    ("trunc_normal_", (5, 7), (0, 1, -0.1, 0.2)),
    ("constant_", (2, 2), (0.3,)),
    ("ones_", (2,), ()),
    ("zeros_", (), ()),
    ("eye_", (3, 4), ()),
    ("dirac_", (4, 3, 4), ()),
    ("dirac_", (6, 2, 3, 3), (2,)),
    ("dirac_", (2, 3, 1, 2, 3), ()),
    ("xavier_uniform_", (3, 4, 2), (2,)),
    ("xavier_normal_", (3, 4, 2), ()),
    ("kaiming_uniform_", (3, 4, 2), (0.2,)),
    ("kaiming_normal_", (3, 4, 2), (0, "fan_out", "relu")),
    ("orthogonal_", (3, 4, 2), (2,)),
    ("orthogonal_", (6, 3), ()),
    ("orthogonal_", (4, 4), ()),
    ("sparse_", (7, 3), (0.3,)),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "shape", "arguments"), FILLS)
def test_a_seed_gives_the_same_values_and_leaves_the_generator_in_step(name, shape, arguments, dtype):
    def body(lib):
        weight = lib.nn.Parameter(lib.empty(shape, dtype=getattr(lib, dtype)))
        assert getattr(lib.nn.init, name)(weight, *arguments) is weight
        return weight, weight.is_leaf, lib.rand(1)

    agree(body, executors=["cold"])


def test_own_generator():
    def body(lib):
        generator = lib.Generator().manual_seed(5)
        names = ["uniform_", "normal_", "trunc_normal_", "xavier_uniform_", "kaiming_normal_", "orthogonal_"]
        filled = [getattr(lib.nn.init, name)(lib.empty(3, 4), generator=generator) for name in names]
        return filled, lib.nn.init.sparse_(lib.empty(4, 2), 0.5, generator=generator), lib.rand(1)

    agree(body)


def test_gains():
    names = ["linear", "conv2d", "conv_transpose3d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"]
    agree(lambda lib: [lib.nn.init.calculate_gain(name, slope) for name in names for slope in (None, 0.3)])


def test_warnings():
    def body(lib):
        with pytest.warns(FutureWarning, match="deprecated"):
            old = lib.nn.init.xavier_normal(lib.empty(2, 3))
        with pytest.warns(UserWarning, match="zero-element"):
            return old, lib.nn.init.kaiming_uniform_(lib.empty(2, 0))

    agree(body)


@pytest.mark.parametrize(
    ("name", "shape", "arguments"),
    [
        ("xavier_uniform_", (3,), ()),
        ("kaiming_normal_", (3, 3), (0, "fan")),
        ("kaiming_normal_", (3, 3), (0, "fan_in", "gelu")),
        ("kaiming_normal_", (3, 3), (True,)),
        ("eye_", (3,), ()),
        ("dirac_", (3, 3), ()),
        ("dirac_", (3, 3, 3), (2,)),
        ("orthogonal_", (3,), ()),
        ("sparse_", (3,), (0.5,)),
        ("trunc_normal_", (3,), (0, 1, 1, -1)),
    ],
)
def test_bad_arguments(name, shape, arguments):
    fail_alike(lambda lib: getattr(lib.nn.init, name)(lib.empty(shape), *arguments))


@pytest.mark.parametrize("dtype", [clorch.float16, clorch.bfloat16])
def test_orthogonal_fills_half_types(dtype):
    weight = clorch.nn.init.orthogonal_(clorch.empty(2, 3, dtype=dtype)).float()
    clorch.testing.assert_close(weight @ weight.T, clorch.eye(2), rtol=0, atol=2 * clorch.finfo(dtype).eps)
