"""Shape ops and factories that have no OpInfo entry, or whose entry leaves a behaviour out."""

import array

import ml_dtypes
import numpy as np
import pytest

import clorch
from tests.oracle import agree, fail_alike, sample, with_gradients

SHAPE = (3, 4, 2, 5)


def random_key(rng):
    key, dim, has_ellipsis = [], 0, False
    while dim < len(SHAPE) and rng.random() < 0.9:
        size, kind = SHAPE[dim], rng.integers(9)
        if kind < 3:
            start, stop = (None if rng.random() < 0.5 else int(rng.integers(-6, 7)) for _ in range(2))
            key.append(slice(start, stop, int(rng.choice([-3, -2, -1, 1, 2]))))
        elif kind == 3:
            key.append(int(rng.integers(-size, size)))
        elif kind == 4:
            key.append(rng.integers(-size, size, [(), (2,), (3, 1), (1,)][rng.integers(4)]))
        elif kind == 5:
            key.append(rng.random(SHAPE[dim : dim + rng.integers(1, 3)]) < 0.5)
            dim += key[-1].ndim - 1
        elif kind == 6:
            key.append(rng.integers(0, size, 2).astype(np.uint8))
        elif kind == 7 or has_ellipsis:
            key.append([None, None, True][rng.integers(3)])
            dim -= 1
        else:
            key.append(...)
            dim, has_ellipsis = dim + rng.integers(-1, 2), True
        dim += 1
    return tuple(key)


def test_ix_agrees_with_numpy_on_random_keys():
    rng, data = np.random.default_rng(0), np.arange(np.prod(SHAPE)).reshape(SHAPE)
    x, accepted = clorch.tensor(data), 0
    for _ in range(1500):
        key = random_key(rng)
        indexers = [clorch.tensor(item) if isinstance(item, np.ndarray) else item for item in key]
        try:
            expected = data[key]
        except IndexError:
            with pytest.raises(IndexError):
                clorch.ix(x, *indexers)
            continue
        np.testing.assert_array_equal(clorch.ix(x, *indexers).numpy(), expected, str(key), strict=True)
        accepted += 1
    assert accepted > 1000


@pytest.mark.parametrize("executor", ["cold", "hot"])
def test_ix_is_differentiable(executor):
    key = np.s_[-1, ::-2, ..., [0, 4, 0]]
    with clorch.executor(executor):
        x = sample(clorch, *SHAPE, grad=True)
        result = clorch.ix(x, key)
        weights = sample(clorch, *result.shape)
        result.backward(weights)
    expected = np.zeros(SHAPE, np.float32)
    np.add.at(expected, key, weights.numpy())
    np.testing.assert_allclose(x.grad.numpy(), expected, rtol=1e-6)


def test_ix_gives_a_view_only_without_negative_steps():
    x = clorch.zeros(4)
    clorch.ix(x, slice(None, None, 2)).add_(1)
    for key in (np.s_[::-1], np.s_[1:0:-1]):
        clorch.ix(x, key).add_(5)
    assert x.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("key", "error"),
    [
        (np.s_[::0], ValueError),
        (np.s_[..., ...], IndexError),
        (np.s_[0, 0, 0], IndexError),
        (np.s_[::-1, [3]], IndexError),
        (np.s_[1.5], IndexError),
        (np.s_[1.5:], TypeError),
    ],
)
def test_ix_refuses_what_numpy_refuses(key, error):
    with pytest.raises(error):
        np.zeros((2, 3))[key]
    with pytest.raises(error):
        clorch.ix(clorch.zeros(2, 3), key)


def test_copies_of_views():
    def body(lib):
        x, z = sample(lib, 4, 3, 2, grad=True), sample(lib, 3, dtype="complex64")
        copies = [lib.select_copy(x, 1, -1), lib.slice_copy(x, 0, 1, None, 2), *lib.split_copy(x, 3)]
        others = [lib.detach_copy(z), lib.view_as_real_copy(z), lib.view_as_complex_copy(x.detach())]
        return [with_gradients(lib, copy, x) for copy in copies], others, lib.view_copy(x, lib.int32)

    agree(body)


def test_as_strided_scatter_has_the_gradient_of_the_write_that_it_stands_for():
    def body(lib):
        x, src = sample(lib, 3, 4, grad=True), sample(lib, 2, 2, grad=True)
        if lib is clorch:
            return with_gradients(lib, lib.as_strided_scatter(x, src, (2, 2), (1, 5), 1), x, src)
        written = x.clone()
        written.as_strided((2, 2), (1, 5), 1).copy_(src)
        return with_gradients(lib, written, x, src)

    agree(body)


def test_fill_diagonal():
    def body(lib):
        shapes = [(2, 4), (3, 2), (4, 2), (7, 2), (3, 3, 3), (0, 2)]
        filled = [lib.ones(shape).fill_diagonal_(5, wrap) for shape in shapes for wrap in (False, True)]
        x = sample(lib, 3, 3, grad=True)
        return filled, with_gradients(lib, (x * 2).t().fill_diagonal_(0), x)

    agree(body)


def test_repeat_interleave_with_a_known_size_and_of_repeats_alone():
    def body(lib):
        x, repeats = sample(lib, 3, 2, grad=True), lib.tensor([2, 0, 3])
        repeated = x.repeat_interleave(repeats + 0, 0, output_size=5)
        return with_gradients(lib, repeated, x), lib.repeat_interleave(repeats.int())

    agree(body)


def test_unsafe_pieces_may_be_written_to():
    def body(lib):
        x = sample(lib, 4, 2, grad=True)
        first, second = (x * 2).unsafe_split_with_sizes([2, 2])
        return with_gradients(lib, first.sigmoid_() * second.tanh_(), x)

    agree(body)


def test_advanced_indexing_follows_the_strides_of_input_and_indices():
    def body(lib):
        x, index = sample(lib, 3, 4, 5), lib.tensor([[0, 1], [2, 0]])
        return x.mT[index], x[:, index.t()], x.permute(2, 0, 1)[index, :, index], x.permute(1, 2, 0)[..., index[0]]

    agree(body, strides=True, executors=["cold"])


@pytest.mark.filterwarnings("ignore:torch.range is deprecated")
def test_ranges_convert_their_bounds_first():
    def body(lib):
        bounds = [(0, 3.5), (0, 5, 1.5), (-1.5, 2.0), (5, 0, -2.5)]
        ranges = [lib.arange(*each, dtype=dtype) for each in bounds for dtype in (lib.int64, lib.int32)]
        return ranges, lib.range(0, 3), lib.range(1, 0, -0.3), lib.range(0, 3, 1.5, dtype=lib.int64)

    agree(body)


def test_out_decides_the_dtype_of_a_factory():
    def body(lib):
        return (
            lib.zeros(3, out=lib.ones(3, dtype=lib.int64)),
            lib.eye(2, out=lib.ones(0, dtype=lib.bool)),
            lib.full((2,), 0.1, out=lib.ones(2, dtype=lib.float64)).tolist() == [0.1, 0.1],
            lib.ones(2, out=lib.zeros(2), requires_grad=True),
        )

    agree(body, executors=["cold"])


def test_buffers_and_arrays_are_shared_unless_copied():
    def body(lib):
        buffer, data, x = array.array("i", range(5)), np.arange(3.0), sample(lib, 2, grad=True)
        part = lib.frombuffer(buffer, dtype=lib.int32, count=2, offset=4).add_(10)
        buffer[2] = -1
        lib.asarray(buffer, dtype=lib.int32)[0] = 7
        lib.asarray(data).add_(1)
        lib.asarray(data, copy=True).add_(1)
        converted = lib.asarray(data, dtype=lib.float32, requires_grad=True)
        same, copy = lib.asarray(x, requires_grad=True), lib.asarray(x, copy=True, requires_grad=False)
        return part, list(buffer), data.tolist(), converted, same is x, copy, lib.asarray([[1, 2.5]])

    agree(body)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e5m2, ml_dtypes.bfloat16, np.float64])
def test_from_numpy_shares_an_array_with_gaps(dtype):
    data = np.arange(6).astype(dtype)
    every_other = clorch.from_numpy(data[::2])
    data[2] = 7
    every_other[0] = 3
    assert every_other.float().tolist() == [3, 7, 4]
    assert data[0] == 3


def test_python_functions_of_elements():
    def body(lib):
        x, y = sample(lib, 2, 3), sample(lib, 3)
        x[:, 1:].apply_(abs)
        return x, x.clone().map_(y, max), x.clone().map2_(y, x, lambda a, b, c: a * b - c)

    agree(body)


@pytest.mark.parametrize(
    "body",
    [
        lambda lib: lib.ones(3).fill_diagonal_(0),
        lambda lib: lib.ones(2, 2, 3).fill_diagonal_(0),
        lambda lib: lib.ones(3).repeat_interleave(lib.tensor([1, -1, 2])),
        lambda lib: lib.ones(3).repeat_interleave(lib.tensor([1, 1, 2]), output_size=3),
        lambda lib: lib.slice_copy(lib.ones(3), 0, 0, 2, -1),
        lambda lib: lib.select_scatter(lib.ones(2, 3), lib.ones(1), 0, 0),
        lambda lib: lib.arange(0, 1, 0.5, dtype=lib.int64),
        lambda lib: lib.ones(2, dtype=lib.float32, out=lib.ones(2, dtype=lib.float64)),
        lambda lib: lib.frombuffer(bytearray(7), dtype=lib.int32),
        lambda lib: lib.frombuffer(bytearray(8), dtype=lib.int32, count=3),
        lambda lib: lib.frombuffer(bytearray(8), dtype=lib.int32, offset=8),
        lambda lib: lib.frombuffer([1], dtype=lib.int32),
        lambda lib: lib.asarray([1], copy=False),
        lambda lib: lib.asarray(lib.ones(2), dtype=lib.float64, copy=False),
        lambda lib: lib.ones(2, requires_grad=True).apply_(abs),
        lambda lib: lib.ones(2).apply_(lambda element: None),
        lambda lib: lib.ones(2).map_(lib.ones(2).long(), max),
        lambda lib: lib.ones(2).map_(lib.ones(3), max),
    ],
)
def test_bad_arguments(body):
    fail_alike(body)


def test_a_strided_tensor_is_its_own_dense_form():
    x = clorch.eye(2)
    assert x.to_dense() is x


@pytest.mark.parametrize("method", ["view_as", "reshape_as", "expand_as", "resize_as_", "type_as", "is_set_to"])
def test_a_method_that_takes_a_tensor_refuses_a_shape_or_a_dtype(method):
    fail_alike(lambda lib: getattr(lib.ones(2), method)((2,)), match="must be Tensor")
    fail_alike(lambda lib: getattr(lib.ones(2), method)(lib.float64), match="must be Tensor")


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.reshape(2, shape=(1, 2)),
        lambda x: x.view(2, size=(1, 2)),
        lambda x: x.view(2, dtype=x.int().dtype),
        lambda x: x.expand(2, size=(3, 2)),
        lambda x: x.repeat(2, repeats=(3,)),
        lambda x: x.squeeze(0, dim=-1),
        lambda x: x.flip(0, dims=(0,)),
        lambda x: x.max(0, other=x),
        lambda x: x.min(x, keepdim=True),
        lambda x: x.index_put((x.long(),), 2.0),
        lambda x: x.index_put((0,), x),
        lambda x: x.dim_order(ambiguity_check=[1]),
    ],
)
def test_arguments_that_fit_no_overload_are_refused(call):
    fail_alike(lambda lib: call(lib.ones(2)))
