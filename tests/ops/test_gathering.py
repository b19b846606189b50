import tracemalloc

import numpy as np
import pytest

import clorch
from tests.oracle import agree, fail_alike, sample, with_gradients

pytestmark = pytest.mark.filterwarnings("ignore:index_reduce", "ignore:The reduce argument")

REDUCTIONS = ["sum", "prod", "mean", "amax", "amin"]
REPEATED, DISTINCT = [[0, 2, 2], [1, 1, 0]], [[0, 2, 3], [1, 3, 0]]


def gathered(t, x):
    index, vector = t.tensor(REPEATED), t.tensor([2, 0, 2])
    return [
        *(x.gather(0, index), x.gather(-1, index.int()), x.t().gather(1, index), x[0, 0].gather(0, t.tensor(0))),
        *(x.index_select(0, vector), x.t().index_select(1, vector.int()), x.index_select(1, vector[0])),
        *(x[0, 0].index_select(0, t.tensor([0])), x.index_select(0, vector[:0]), x.gather(0, index[:0])),
        *(x.t().take(index - 1), x.take(vector[0]), x.take_along_dim(index[:1] - 1, 1), t.take_along_dim(x, index)),
        *(x[:1].take_along_dim(index, dim=1), x.t().masked_select(vector > 0), x.masked_select(t.tensor(False))),
    ]


def scattered(t, x, y):
    index, distinct, vector = t.tensor(REPEATED), t.tensor(DISTINCT), t.tensor([2, 0, 2])
    mask, rows = t.tensor([True, False, False, True]), x.clone()[:, :3]
    return [
        *(x.scatter(1, distinct, y), x.scatter(0, index, 1), x.t().scatter(0, distinct.t(), value=0)),
        *(x.scatter_add(0, index, y), x.scatter_add(-1, index.int(), y), x[0, 0].scatter(0, t.tensor(0), y[0, 0])),
        *(x.index_add(1, vector, rows), x.index_add(0, vector.int(), x, alpha=2), x[0].index_add(0, vector, y[0])),
        *(rows.index_copy(0, vector[:2], y), x.t().index_fill(0, vector - 1, 1), x.index_fill(1, vector[:2], y[0, 0])),
        *(x.t().put(-vector[:2], y[0, :2]), x.put(index, y, accumulate=True), x.masked_scatter(mask, y.t())),
        *(x[0].masked_scatter(mask.expand(2, 4), y), x.index_add(0, vector[:0], x[:0])),
    ]


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_values_and_gradients(dtype):
    def body(t):
        x, y = sample(t, 3, 4, dtype=dtype, grad=True), sample(t, 2, 3, dtype=dtype, grad=True)
        results = gathered(t, x) + scattered(t, x, y)
        return results, with_gradients(t, t.cat([result.flatten() for result in results]), x, y)

    agree(body, executors=("cold", "hot") if dtype == "float32" else ("cold",))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "bfloat16", "float64"])
def test_dtypes_and_strides(dtype):
    def body(t):
        x, y = sample(t, 3, 4, dtype=dtype), sample(t, 2, 3, dtype=dtype)
        return [result for result in gathered(t, x) + scattered(t, x, y) if result.numel()]

    agree(body, strides=True, executors=("cold",))


def test_adding_booleans():
    agree(lambda t: (sample(t, 3, 4) > 0).scatter_add(0, t.tensor(REPEATED), sample(t, 2, 3) > 0))


def reduced(t, x, y, reduce):
    for include_self in (True, False):
        yield x.scatter_reduce(1, t.tensor(REPEATED), y, reduce, include_self=include_self)
        if reduce != "sum":
            yield x[:2].index_reduce(1, t.tensor([2, 0, 2]), y, reduce, include_self=include_self)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_reductions_with_ties_and_zeros(reduce):
    def body(t):
        x = t.tensor([[0.0, 1, 2, 3], [3, 0, -1, 2], [1, 1, 1, 1]], requires_grad=True)
        sources = [[[1.0, 2, 2], [0, 4, 3]], [[0.0, 0, 0], [-2, 5, 0]]]
        sources = [t.tensor(source, requires_grad=True) for source in sources]
        results = t.cat([result for y in sources for result in reduced(t, x, y, reduce)])
        return with_gradients(t, results, x, *sources)

    def on_integers(t):
        x, y = sample(t, 3, 4, dtype="int32") - 3, sample(t, 2, 3, dtype="int32") - 3
        return t.cat(list(reduced(t, x, y, reduce)))

    agree(body)
    agree(on_integers, executors=("cold", "hot") if reduce == "mean" else ("cold",))


def test_in_place_and_out_forms():
    def body(t):
        x, y, index, vector = sample(t, 4, 4), sample(t, 3, 4), t.tensor(REPEATED), t.tensor([2, 0, 1])
        rows = x[1:]
        rows.scatter_(1, t.tensor(DISTINCT), y).scatter_add_(0, index, y).scatter_reduce_(1, index, y, "amax")
        rows.scatter_(1, index, 2, reduce="multiply").scatter_(0, index, y, reduce="add").scatter_(0, index[:0], y)
        rows.index_add_(0, vector, y).index_reduce_(0, vector, y, "mean").index_fill_(1, vector[:1], 3)
        rows.t().put_(vector, y[0, :3]).masked_scatter_(y.t() > 0, y)
        x.index_copy_(0, vector[:1], y[:1])
        return [
            *(x, t.gather(x, 0, index, out=t.empty(0)), t.index_select(x, 0, vector, out=t.empty(3, 4))),
            *(t.scatter(x, 0, index, 1.5, out=t.empty(0)), t.nonzero(y > 0, out=t.empty(0).long())),
        ]

    agree(body)


def test_second_derivatives():
    def body(t):
        x, index = sample(t, 3, 4, grad=True), t.tensor(REPEATED)
        loss = (x.scatter_add(0, index, x.gather(1, index) ** 2).index_select(1, index[0]) ** 2).sum()
        (first,) = t.autograd.grad(loss, x, create_graph=True)
        return with_gradients(t, first, x)

    agree(body)


def test_nonzero():
    def body(t):
        inputs = [sample(t, 3, 4, 2).permute(2, 0, 1) > 0, t.tensor([0, float("nan"), 2]), t.zeros(2, 2)]
        inputs += [t.tensor(3), t.tensor(0), t.tensor([1j, 0]), t.zeros(0, 3), t.tensor([0, 1]).bfloat16()]
        return [(x.nonzero(), x.nonzero(as_tuple=True), t.argwhere(x)) for x in inputs]

    agree(body)


BAD_INDEX_CALLS = [
    lambda x, i: x.gather(1, i[None]),
    lambda x, i: x.index_select(0, i),
    lambda x, i: x.index_select(1, i),
    lambda x, i: x.take(i),
    lambda x, i: x.scatter(0, i[None], 1.0),
    lambda x, i: x.scatter_add(0, i[None], x),
    lambda x, i: x.scatter_reduce(0, i[None], x, "mean"),
    lambda x, i: x.index_add(0, i, x[:1]),
    lambda x, i: x[0].index_add(0, i, x[0, :1]),
    lambda x, i: x.index_copy(0, i, x[:1]),
    lambda x, i: x.index_fill(0, i, 1),
    lambda x, i: x.index_reduce(0, i, x[:1], "prod"),
    lambda x, i: x.put(i, x[0, :1]),
]


@pytest.mark.parametrize("call", BAD_INDEX_CALLS)
@pytest.mark.parametrize("bad", [12, -13])
def test_bad_indices(call, bad):
    fail_alike(lambda t: call(t.ones(3, 4), t.tensor([bad])), match=f"index {bad} is out of bounds")


@pytest.mark.parametrize(
    "call",
    [
        lambda x, i: x.gather(0, i),
        lambda x, i: x.gather(2, i[None]),
        lambda x, i: x.gather(0, -i[None]),
        lambda x, i: x.gather(0, i[None].float()),
        lambda x, i: x.gather(0, [[1]]),
        lambda x, i: x.gather(0, i.expand(1, 5)),
        lambda x, i: x[:0].gather(0, i[None]),
        lambda x, i: x.index_select(0, -i),
        lambda x, i: x.index_select(0, i[None]),
        lambda x, i: x.take(i.int()),
        lambda x, i: x[:0].take(i),
        lambda x, i: x.take_along_dim(i, 0),
        lambda x, i: x.scatter(0, i[None], x.double()),
        lambda x, i: x.scatter(0, i.expand(2, 2), x[:1]),
        lambda x, i: x.byte().scatter(0, i[None], 300),
        lambda x, i: x.scatter_add(0, i[None], 1.0),
        lambda x, i: x.scatter_reduce(0, i[None], x, "median"),
        lambda x, i: x.index_add(0, i, x),
        lambda x, i: x.index_copy(0, i, x),
        lambda x, i: x.index_copy(0, i, x[:1, :2]),
        lambda x, i: x.index_fill(0, i, x),
        lambda x, i: x.put(i, x),
        lambda x, i: x.masked_select(x),
        lambda x, i: x.masked_scatter(x > 0, x[0]),
        lambda x, i: x[0].masked_scatter_(x > 0, x.clone()),
    ],
)
def test_refusals(call):
    fail_alike(lambda t: call(t.ones(3, 4), t.tensor([1])))


def test_nothing_taken_from_nothing_has_the_shape_of_the_indices():
    def body(lib):
        indices = lib.zeros(0, 1, 2, dtype=lib.int64)
        taken = lib.take(lib.zeros(0), indices), lib.nn.functional.embedding(indices, lib.zeros(0, 3))
        return [(each.tolist(), each.numpy().shape, each.double()) for each in (*taken, lib.zeros(2, 0)[:, indices])]

    agree(body)


def test_take_along_dim_far_out_of_range():
    agree(lambda t: sample(t, 4).take_along_dim(t.tensor([7]), 0))


def test_a_slice_filled_twice_counts_once_in_the_gradient():
    def body(lib):
        x, value = sample(lib, 3, 2, grad=True), lib.tensor(2.0, requires_grad=True)
        return with_gradients(lib, x.index_fill(0, lib.tensor([1, 1, 2]), value), x, value)

    agree(body)


def test_second_derivatives_of_a_scattered_product_with_a_zero():
    start = clorch.tensor([2.0, 3.0], requires_grad=True)
    source = clorch.tensor([0.0, 5.0, -7.0, 0.0, 0.0], requires_grad=True)
    scattered = start.scatter_reduce(0, clorch.tensor([0, 0, 0, 1, 1]), source, "prod").sum()
    spelled_out = start[0] * source[0] * source[1] * source[2] + start[1] * source[3] * source[4]
    found = []
    for total in (scattered, spelled_out):
        first = clorch.cat(clorch.autograd.grad(total, (start, source), create_graph=True))
        found.append(clorch.cat(clorch.autograd.grad(first, (start, source), clorch.arange(1.0, 8))).tolist())
    assert found[0] == pytest.approx(found[1])


def test_assigning_through_indices_changes_a_large_buffer_where_it_lies():
    buffer, rows = clorch.zeros(4096, 256), clorch.ones(2, 256)
    assert not buffer.any().item()
    buffer[clorch.tensor([0, 1])] = rows
    tracemalloc.start()
    buffer[clorch.tensor([5, -1])] = rows
    assert buffer[-1, 0].item() == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < buffer.nbytes / 20


def test_assigning_through_indices_to_a_large_buffer():
    def body(lib):
        buffer, array = sample(lib, 300, 200), np.zeros((300, 200), np.float32)
        earlier, doubled, index = buffer.clone(), buffer * 2, lib.tensor([3, 0, -1])
        buffer[index] = earlier[:3]
        buffer.T[1:, index] = 7
        buffer[buffer[:, 0] > 1, 5] = lib.ones(1)
        lib.from_numpy(array)[index, index[:1]] = lib.arange(3.0)
        return buffer, earlier, doubled, buffer._version, lib.tensor(array)

    agree(body)


@pytest.mark.parametrize(
    "write",
    [
        lambda lib, buffer: buffer.__setitem__(lib.tensor([0, 300]), 1.0),
        lambda lib, buffer: buffer.__setitem__(lib.tensor([0, 1]), lib.ones(3, 200)),
        lambda lib, buffer: buffer.__setitem__(lib.tensor([0, 1]), lib.ones(2, 200).double()),
        lambda lib, buffer: buffer.requires_grad_().__setitem__(lib.tensor([0]), 1.0),
    ],
)
def test_bad_assignments_to_a_large_buffer(write):
    fail_alike(lambda lib: write(lib, lib.zeros(300, 200)))
