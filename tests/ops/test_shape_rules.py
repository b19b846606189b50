"""Shape rules must say what the bodies say, and spare a new shape from asking them."""

import gc
import random
import traceback
import tracemalloc

import pytest

import clorch as torch
import clorch._operators.quantizing
import clorch._operators.sparse
import clorch.nn.functional as F
import clorch.optim._rows
from clorch._core.dispatch import inference
from clorch._core.dispatch.calls import KernelOp
from clorch._core.dispatch.remembering import Remembering
from clorch._core.dispatch.signature import Role
from clorch._operators.neural import recurrence
from clorch.ao.nn.quantized import dynamic
from clorch.distributed._exchanges import vector_of
from clorch.nn.utils import clip_grad_norm_, clip_grad_value_, clip_grads_with_norm_
from clorch.vision.ops import deform_conv2d

pytestmark = pytest.mark.filterwarnings("ignore")

ERRORS = (RuntimeError, IndexError, ValueError, TypeError)
# Collected before `gc.freeze` hides them.
REMEMBERING = [each for each in gc.get_objects() if type(each) in (KernelOp, Remembering)]
OPS = [each for each in REMEMBERING if type(each) is KernelOp and each.body.__module__.startswith("clorch.")]


class Draws(random.Random):
    """Arguments that mostly fit each other. Now and then a size is off, or zero, or a dim out of range."""

    def size(self):
        return 0 if self.random() < 0.04 else self.randint(1, 5)

    def shape(self, fewest=0, most=3):
        return [self.size() for _ in range(self.randint(fewest, most))]

    def flag(self):
        return self.random() < 0.5

    def off(self, size):
        return self.size() if self.random() < 0.05 else size

    def like(self, *shape, dtype=torch.float32):
        return torch.ones([self.off(size) for size in shape], dtype=dtype)

    def maybe(self, *shape):
        return self.like(*shape) if self.flag() else None

    def index(self, *shape):
        return torch.zeros([self.off(size) for size in shape], dtype=torch.int64)

    def narrower(self, shape):
        """A shape that broadcasts to `shape`."""
        return [self.choice((size, size, 1)) for size in shape[self.randint(0, len(shape)) :]]

    def tensor(self, fewest=0, most=3):
        return self.like(
            *self.shape(fewest, most), dtype=self.choice([torch.float32] * 3 + [torch.bfloat16, torch.int64])
        )

    def dim(self, ndim):
        return self.randint(-ndim - 1, ndim) if self.random() < 0.2 or not ndim else self.randrange(-ndim, ndim)

    def dims(self, ndim):
        return self.choice([None, self.dim(ndim), self.dim(ndim), [self.dim(ndim) for _ in range(self.randint(0, 2))]])

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]


def reductions(draw):
    x = draw.tensor()
    for name in ("sum", "mean", "amax", "amin", "var", "std", "any", "all", "logsumexp", "nansum"):
        yield lambda name=name: getattr(torch, name)(x, dim=draw.dims(x.ndim), keepdim=draw.flag())
    for name in ("max", "min", "argmax", "argmin", "prod"):
        yield lambda name=name: getattr(torch, name)(x, draw.choice([None, draw.dim(x.ndim)]), draw.flag())
    yield lambda: torch.count_nonzero(x, draw.dims(x.ndim))
    yield lambda: torch.linalg.vector_norm(x, draw.choice([2, -1, torch.inf]), draw.dims(x.ndim), draw.flag())


def along_a_dim(draw):
    x = draw.tensor()
    for name in ("cumsum", "cumprod", "logcumsumexp", "cummax", "cummin", "softmax", "log_softmax", "sort", "flip"):
        yield lambda name=name: getattr(torch, name)(x, draw.dim(x.ndim))
    yield lambda: torch._safe_softmax(x, draw.dim(x.ndim))
    yield lambda: x.topk(draw.randint(-1, 3), draw.dim(x.ndim))
    yield lambda: x.roll(draw.randint(-7, 7), draw.choice([None, draw.dim(x.ndim)]))


def products(draw):
    b, n, k, m = draw.shape(4, 4)
    batch, like = draw.shape(0, 2), draw.like
    left, right = draw.choice([[k], [*draw.narrower(batch), n, k], []]), draw.choice([[k], [*batch, k, m]])
    yield lambda: like(*left) @ like(*right)
    yield lambda: like(*batch, n, k) @ like(*draw.narrower(batch), k, m)
    yield lambda: like(n, k).mm(like(k, m))
    yield lambda: like(n, k).mv(like(k))
    yield lambda: like(k).dot(like(k))
    yield lambda: like(b, n, k).bmm(like(b, k, m))
    yield lambda: like(*draw.narrower([b, n, m])).addmm(like(n, k), like(k, m))
    yield lambda: like(*draw.narrower([n])).addmv(like(n, k), like(k))
    yield lambda: like(*draw.narrower([n, m])).addbmm(like(b, n, k), like(b, k, m))
    yield lambda: like(*draw.narrower([b, n, m])).baddbmm(like(b, n, k), like(b, k, m))
    yield lambda: F.linear(
        like(*left), like(*draw.choice([[m, k], [m, k], [k], [b, m, k]])), draw.maybe(*draw.narrower([n, m]))
    )
    yield lambda: torch.einsum(draw.choice(["bnk,bkm->bmn", "bnk,bkm->m"]), like(b, n, k), like(b, k, m))
    yield lambda: torch.tensordot(like(b, n, k), like(n, k, m))


def arranging(draw):
    shape, x = draw.shape(), draw.tensor()
    dim, count = draw.dim(len(shape)), draw.randint(0, 3)

    def piece():
        sizes = [draw.size() if axis in (dim, dim + len(shape)) else size for axis, size in enumerate(shape)]
        return draw.like(*draw.choice([sizes] * 6 + [[0], sizes[1:]]))

    yield lambda: torch.cat([piece() for _ in range(count)], dim)
    yield lambda: torch.stack([draw.like(*shape) for _ in range(count)], draw.dim(len(shape) + 1))
    yield lambda: x.repeat(draw.ints(draw.randint(0, 4), draw.choice([-1, 1, 1]), 3))
    yield lambda: torch.repeat_interleave(draw.index(draw.size()) + 2, output_size=draw.choice([None, 4]))
    yield lambda: x.tril(draw.randint(-2, 2))
    yield lambda: x.triu(draw.randint(-2, 2))
    yield lambda: x.double()
    yield lambda: torch.empty(shape).copy_(draw.like(*draw.narrower(shape), dtype=torch.int32))


def indexing(draw):
    shape, chosen = draw.shape(1, 4), draw.shape(1, 2)
    x, dim = torch.ones(shape), draw.dim(len(shape))
    key = tuple(draw.index(*draw.narrower(chosen) or chosen) if draw.flag() else slice(None) for _ in shape)
    indices = [None if isinstance(item, slice) else item for item in key]
    yield lambda: x[key]
    yield lambda: x.index_put(indices, draw.like(*draw.narrower(x[key].shape)), draw.flag())
    yield lambda: x.index_put(indices, draw.like(*draw.shape()))
    yield lambda: x.take(draw.index(*draw.shape()))
    yield lambda: x.masked_scatter(draw.like(*draw.narrower(shape), dtype=torch.bool), torch.ones(700))
    yield lambda: F.embedding(draw.index(*draw.shape()), draw.like(*draw.shape(2, 2)))
    yield lambda: F.one_hot(draw.index(*shape), draw.randint(-2, 4))
    x, shape = (torch.ones(()), []) if draw.random() < 0.1 else (x, shape)
    index, count = draw.index(*shape), draw.size()
    slices = draw.like(*[count if axis in (dim, dim + len(shape)) else size for axis, size in enumerate(shape)])
    yield lambda: x.gather(dim, index)
    yield lambda: x.take_along_dim(index, dim)
    yield lambda: x.index_select(dim, draw.index(*draw.shape(0, 1)))
    yield lambda: x.scatter(dim, index, draw.choice([draw.like(*shape), 2.0]))
    yield lambda: x.scatter_add(dim, index, draw.like(*shape))
    yield lambda: x.scatter_reduce(dim, index, draw.like(*shape), draw.choice(["amax", "mean"]))
    yield lambda: x.index_add(dim, draw.index(count), slices, alpha=draw.choice([1, 2]))
    yield lambda: x.index_copy(dim, draw.index(count), slices)
    yield lambda: x.index_fill(dim, draw.index(count), 3)
    yield lambda: x.index_reduce(dim, draw.index(count), slices, draw.choice(["prod", "amax"]))


def making(draw):
    shape, weights = draw.shape(), draw.like(*draw.shape(1, 2))
    yield lambda: torch.full(shape, draw.choice([1, 2.0]))
    yield lambda: torch.arange(draw.randint(-3, 3), draw.randint(0, 9), draw.choice([1, 2, 0.5, -1]))
    yield lambda: torch.linspace(0, 1, draw.randint(-1, 9))
    yield lambda: torch.eye(draw.size(), draw.size())
    yield lambda: torch.normal(draw.like(*draw.narrower(shape)), draw.like(*shape))
    yield lambda: torch.empty(shape).bernoulli_(draw.like(*draw.narrower(shape)))
    yield lambda: weights.multinomial(draw.randint(0, 3), draw.flag())
    yield lambda: weights.half().multinomial(1)
    yield lambda: torch.poisson(weights)
    yield lambda: torch._standard_gamma(weights)
    yield lambda: torch._sample_dirichlet(weights)


def on_a_gpu(draw):
    shape = draw.shape(1, 2)
    states = torch.ones(draw.size(), 2, 2 * draw.size(), 8, dtype=torch.bfloat16, device="cuda")
    yield lambda: torch.randn(shape, device="cuda")
    yield lambda: torch.poisson(torch.ones(shape, device="cuda"))
    yield lambda: F.scaled_dot_product_attention(states, states, states)


def convolutions(draw):
    spatial, groups = draw.choice([1, 2, 2]), draw.choice([1, 1, 2])
    batch, inner, outer = draw.shape(3, 3)
    x, kernel = draw.like(batch, inner * groups, *draw.shape(spatial, spatial)), draw.ints(spatial, 1, 3)
    bias, padding = draw.maybe(outer * groups), draw.ints(spatial, 0, 2)
    options = {"stride": draw.ints(spatial, 1, 2), "dilation": draw.ints(spatial, 1, 2), "groups": groups}
    convolve, transposed = getattr(F, f"conv{spatial}d"), getattr(F, f"conv_transpose{spatial}d")
    filters, mirrored = draw.like(outer * groups, inner, *kernel), draw.like(inner * groups, outer, *kernel)
    yield lambda: convolve(x, filters, bias, padding=padding, **options)
    yield lambda: convolve(x, filters, bias, padding="same", groups=groups)
    yield lambda: transposed(x, mirrored, bias, padding=padding, output_padding=draw.choice([0, 0, 1]), **options)


def images(draw):
    spatial = draw.choice([1, 2, 2])
    x = draw.like(*draw.shape(1, 2), *draw.ints(spatial, 2, 9), dtype=draw.choice([torch.float32, torch.bfloat16]))
    window = (draw.ints(spatial, 2, 3), draw.ints(spatial, 1, 3), draw.randint(0, 1))
    counts, pad = draw.shape(spatial, spatial), draw.ints(2 * spatial, draw.choice([-3, 0]), 3)
    yield lambda: getattr(F, f"max_pool{spatial}d")(x, *window, draw.randint(1, 2), draw.flag(), draw.randint(0, 1))
    yield lambda: F.max_pool2d(draw.like(2, *draw.ints(2, 6, 9)), 6)
    yield lambda: getattr(F, f"avg_pool{spatial}d")(x, *window, draw.flag())
    yield lambda: getattr(F, f"adaptive_avg_pool{spatial}d")(x, counts)
    yield lambda: getattr(F, f"adaptive_max_pool{spatial}d")(x, counts)
    for mode in ("constant", "circular", draw.choice(["reflect", "replicate"])):
        yield lambda mode=mode: F.pad(x, pad, mode)
    signal = draw.like(*draw.shape(3, 3), dtype=x.dtype)
    yield lambda: F.interpolate(signal, draw.size(), mode=draw.choice(["nearest", "linear"]))


def normalizations(draw):
    x, maybe = draw.like(*draw.shape(2, 4)), draw.maybe
    trailing, channels = x.shape[draw.randint(0, x.ndim) :], x.size(1)
    running = (draw.like(channels), draw.like(channels)) if draw.random() < 0.7 else (None, None)
    yield lambda: F.layer_norm(x, [draw.off(size) for size in trailing], maybe(*trailing), maybe(*trailing))
    yield lambda: F.rms_norm(x, [draw.off(size) for size in trailing], maybe(*trailing))
    yield lambda: F.batch_norm(x, *running, maybe(channels), maybe(channels), True)
    yield lambda: F.batch_norm(x, *running, maybe(channels), maybe(channels), False)
    yield lambda: F.group_norm(x, draw.choice([channels, 1, 2, 0, -1]), maybe(channels), maybe(channels))


def attention_and_losses(draw):
    batch, (length, source, width, out), like = draw.shape(0, 2), draw.shape(4, 4), draw.like
    query, key = like(*batch, length, width), like(*draw.narrower(batch), source, width)
    value, mask = like(*draw.narrower([2, *batch]), source, out), draw.maybe(*draw.narrower([*batch, length, source]))
    yield lambda: F.scaled_dot_product_attention(query, key, value, mask, draw.choice([0.0, 0.5]))
    shape, reduction = draw.shape(1, 3), draw.choice(["none", "mean", "sum"])
    labels, classes = (shape[:1] + shape[2:], shape[1]) if len(shape) > 1 else ([], shape[0])
    yield lambda: F.nll_loss(like(*shape), draw.index(*labels), draw.maybe(classes), reduction=reduction)
    rows, features, outputs = draw.size(), draw.size(), draw.shape(1, 2)
    target = like(rows, *outputs) if draw.flag() else draw.index(rows, *outputs[1:])
    options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=draw.randint(1, 2))
    yield lambda: F.linear_cross_entropy(
        like(rows, features), like(*outputs, features), target, reduction=reduction, options=options
    )


def recurrences(draw):
    (steps, batch, features, hidden, width), like = draw.shape(5, 5), draw.like
    x, lengths = like(steps, batch, features), draw.index(batch) if draw.flag() else None
    w_hr, width = (like(width, hidden), width) if draw.flag() else (None, hidden)

    def weights(gates, width=hidden):
        rows = gates * hidden
        return like(rows, features), like(rows, width), like(rows), like(rows)

    states = (like(batch, width), like(batch, hidden))
    yield lambda: recurrence.lstm_layer(x, *states, *weights(4, width), w_hr, False, lengths)
    yield lambda: recurrence.gru_layer(x, states[1], *weights(3), False, lengths)
    yield lambda: recurrence.rnn_layer(x, states[1], *weights(1), "tanh", True, lengths)
    yield lambda: torch.lstm_cell(like(batch, features), (states[1], like(batch, hidden)), *weights(4))
    yield lambda: torch.gru_cell(like(batch, features), states[1], *weights(3))
    yield lambda: dynamic.LSTM(features, hidden)(x)


def optimizing(draw):
    parameters = [torch.ones(draw.shape(ndim, ndim), requires_grad=True) for ndim in (2, 1)]
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    optimizer = draw.choice([torch.optim.Adam, torch.optim.Adafactor])(parameters)

    def step_with_other_state():
        state = optimizer.state[parameters[0]]
        state.update({name: draw.like(*draw.shape(2, 2)) for name, buffer in state.items() if buffer.ndim == 2})
        optimizer.step()

    yield lambda: clip_grad_norm_(parameters, 1.0, draw.choice([2, torch.inf]))
    yield lambda: clip_grads_with_norm_(parameters, 1.0, draw.like(draw.randint(1, 2)))
    yield lambda: clip_grad_value_(parameters, 1.0)
    yield lambda: vector_of([each.grad for each in parameters], 0.5)
    yield optimizer.step
    yield step_with_other_state


def sparse_tensors(draw):
    rows, columns, width = draw.size(), draw.size(), draw.size()
    indices, dense = torch.ones(rows, columns).nonzero().t().flip(1), draw.like(columns, width)
    table = torch.nn.Embedding(5, width, sparse=True)

    def matrix():
        return torch.sparse_coo_tensor(indices, torch.ones(rows * columns), (rows, columns), requires_grad=True)

    def step():
        table(draw.index(rows)).sum().backward()
        torch.optim.Adagrad(table.parameters()).step()

    yield lambda: matrix().coalesce().values()
    yield lambda: torch.sparse.mm(matrix(), dense)
    yield lambda: torch.sparse.sampled_addmm(matrix().to_sparse_csr(), torch.ones(rows, width), dense.t()).values()
    yield step


def deformed(draw):
    image, weight = draw.like(draw.size(), 2, 4, 4), draw.like(draw.size(), 2, 2, 2)
    yield lambda: deform_conv2d(image, torch.zeros(len(image), 8, 3, 3, dtype=image.dtype), weight.to(image.dtype))


# How many rounds each family gets. Those whose bodies are traced get fewer.
FAMILIES = {
    reductions: 80,
    along_a_dim: 50,
    products: 60,
    arranging: 100,
    indexing: 80,
    making: 30,
    on_a_gpu: 4,
    convolutions: 25,
    images: 20,
    normalizations: 80,
    attention_and_losses: 100,
    recurrences: 15,
    optimizing: 20,
    sparse_tensors: 10,
    deformed: 5,
}


@pytest.fixture
def asked(monkeypatch):
    """The calls whose bodies were asked."""
    calls, ask = [], inference.result_specs
    monkeypatch.setattr(inference, "result_specs", lambda call, shapes: calls.append(call) or ask(call, shapes))
    return calls


def forget_plans():
    for op in REMEMBERING:
        op.memo.clear()


def plans_under(level):
    for below in level.values():
        yield from plans_under(below) if type(below) is dict else [below]


def outcomes(family, rounds):
    """The type of each call's error, if it has one."""
    draw, found = Draws(family.__name__), []
    rules = {op.planner.traits.shape.__code__ for op in OPS if op.planner.traits.shape}
    for _ in range(rounds):
        for call in family(draw):
            try:
                call()
                found.append(None)
            except ERRORS as error:
                if rules & {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}:
                    raise
                found.append(type(error))
    return found


def disagreement(plan):
    kernel = plan.kernel
    try:
        expected = inference.result_specs(kernel.function, None)
    except ERRORS as error:
        expected = error
    if expected != list(kernel.outputs):
        name = kernel.function.binding.signature.name
        return f"{name}({kernel.inputs}, {kernel.function.statics}): {kernel.outputs}, not {expected!r}"
    return None


def test_every_rule_agrees_with_its_body(asked, gpu):
    unexercised, wrong = {op for op in OPS if op.planner.traits.shape}, []
    assert unexercised
    for family, rounds in FAMILIES.items():
        while_learning = outcomes(family, rounds)
        forget_plans()
        asked.clear()
        assert outcomes(family, rounds) == while_learning, family.__name__
        by_body = set(asked)
        for op in OPS:
            by_rule = [plan for plan in plans_under(op.memo.root) if plan.kernel.function not in by_body]
            wrong += filter(None, map(disagreement, by_rule))
            unexercised -= {op} if by_rule else set()
    assert not wrong, "\n".join(wrong)
    assert not [f"{op.body.__module__}.{op.body.__name__}" for op in unexercised]


STATICS = {"power": [0, 1, 2, 3], "n": [0, 1, 4], "p": [1, 3], "min_val": [-1, 0], "max_val": [1, 6]}
STATICS |= {"lowest": [0], "highest": [255], "shifts_first": [False, True]}
OTHER_STATICS = {"equal_nan": True, "after_point": True, "approximate": "tanh", "dtype": torch.float32}
SINGLE = {"value", "nan", "posinf", "neginf", "rtol", "atol"}


def pointwise_arguments(draw, signature, dtype):
    shape = draw.shape(2, 2)
    # Such an op gets one argument in two forms, which have one shape.
    has_twins = "power" in signature.names
    for name, role in zip(signature.names, signature.roles, strict=True):
        if role is Role.STATIC:
            yield draw.choice(STATICS[name]) if name in STATICS else OTHER_STATICS[name]
        elif role is Role.SCALAR or name in SINGLE or (has_twins and name == "exponent"):
            yield 1
        elif has_twins and name != "input":
            yield torch.ones(shape, dtype=dtype)
        else:
            own = torch.bool if name in ("condition", "mask", "keep") else dtype
            yield torch.ones([draw.choice((size, 1)) for size in shape], dtype=own)


def test_pointwise_bodies_give_the_broadcast_shape():
    draw, wrong = Draws(0), []
    for op in OPS:
        if not op.planner.traits.pointwise:
            continue
        for dtype in (torch.float32, torch.int64, torch.complex64):
            try:
                plans = [
                    op.planner.plan(tuple(pointwise_arguments(draw, op.planner.signature, dtype))) for _ in range(3)
                ]
            except ERRORS:
                continue
            wrong += filter(None, map(disagreement, plans if op.planner.traits.portable else plans[-1:]))
            break
        else:
            wrong.append(f"{op.body.__name__} takes none of the dtypes")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_nan_to_num_takes_only_single_replacements(dtype):
    with pytest.raises(TypeError, match="posinf"):
        torch.ones(3, dtype=dtype).nan_to_num(posinf=torch.ones(2, 3))


def common_ops(n):
    x, weight, tokens = torch.randn(2, n, 8), torch.ones(8, 8), torch.arange(n) % 8
    image, filters, scale = torch.ones(n, 2, n, n), torch.ones(2, 2, 3, 3), torch.ones(2)
    for reduce in (torch.sum, torch.mean, torch.amax, torch.max, torch.argmax, torch.var, torch.any, torch.logsumexp):
        reduce(x, 1)
    x.norm(), x.cumsum(1), x.softmax(-1), x.sort(1), x.topk(n - 1, 1), x.flip(1), x.roll(n, 1), x.repeat(1, n, 1)
    x @ weight, x.bmm(x.mT), F.linear(x, weight, weight[0]), torch.einsum("bnk,bmk->bnm", x, x), x.tril(), x.half()
    torch.cat([x, x], 1), torch.stack([x, x]), x[:, tokens], x.index_add(1, tokens, x), x.gather(1, (x > 0).long())
    F.embedding(tokens, weight), F.pad(x, (0, 0, 0, n)), x.masked_fill(x > 0, 0), F.dropout(x), torch.eye(n)
    F.layer_norm(x, [8]), F.rms_norm(x, [8]), F.scaled_dot_product_attention(x, x, x, is_causal=True)
    F.cross_entropy(x[0], tokens), F.mse_loss(x, x), F.binary_cross_entropy_with_logits(x, x)
    F.conv2d(image, filters, scale, padding=1), F.conv_transpose2d(image, filters), F.group_norm(image, 2)
    F.max_pool2d(image, 2), F.avg_pool2d(image, 2), F.adaptive_avg_pool2d(image, 1)
    F.batch_norm(image, scale.clone(), scale.clone(), training=True), torch.nn.LSTM(8, 4)(x)


def test_a_new_shape_does_not_ask_the_body(asked):
    forget_plans()
    common_ops(5)
    asked.clear()
    common_ops(7)
    assert not [call.binding.signature.name for call in asked]


@pytest.mark.parametrize(
    "make",
    [
        lambda row: row[:, None] + row,
        lambda row: row.outer(row),
        lambda row: row.repeat(8000, 1),
        lambda row: torch.zeros(8000, 8000),
    ],
    ids=["broadcast", "outer", "repeat", "zeros"],
)
def test_planning_a_large_result_allocates_nothing(make):
    row = torch.randn(8000)
    forget_plans()
    tracemalloc.start()
    try:
        assert make(row).shape == (8000, 8000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**22
