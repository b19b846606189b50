"""Under onnxruntime, an exported op gives what PyTorch computes."""

import onnx
import onnxruntime
import pytest
import torch

import clorch
from tests.oracle import assert_matches, sample

onnxruntime.disable_telemetry_events()
long = pytest.mark.long


def function(forward):
    return type("Function", (clorch.nn.Module,), {"forward": lambda self, x: forward(x)})()


def checked(program):
    """The operators that it has."""
    onnx.checker.check_model(proto := program.model_proto, full_check=True)
    return [node.op_type for node in proto.graph.node]


def written(x):
    y = x.clone()
    y[:, 1:3] += 1
    y[0, :, ::2] = 7
    y[..., -1] = x[..., 0]
    y.transpose(1, 2)[:, 1].mul_(2)
    return y


def index(lib, *items):
    return lib.tensor(items)


def weight(lib, *shape):
    return sample(lib, *shape, seed=1)


# Each takes the library, its functional, and a tensor of shape (batch, 4, 6, 8).
CASES = {
    "views": lambda t, F, x: (x[:, 1], x[..., 1::3], x.permute(3, 0, 2, 1), x[-1], x[1:], x.flatten(1)[:, 5:77:2], x),
    "odd views": lambda t, F, x: (x.unfold(3, 3, 2), x.diagonal(0, 2, 3), x[:, :1].expand(-1, 3, -1, -1), x[:, :0]),
    "writes": lambda t, F, x: written(x),
    "joins": lambda t, F, x: (
        t.cat([x, x + 1], 1),
        t.stack([x, -x], 2),
        x.flip(0, 2),
        x.roll(2, 3),
        x.repeat(2, 1, 2, 1),
    ),
    "arithmetic": lambda t, F, x: (x / 3, 2 - x, x**2, x**3, x.abs() ** 1.3, x % 0.7, x // 0.7, x.round(), x.sign()),
    "elementary": lambda t, F, x: (x.expm1(), x.abs().log1p(), x.abs().rsqrt(), x.erf(), x.atan2(x.flip(1)), x.sin()),
    "integers": lambda t, F, x: (
        (n := (x * 9).long()) // 4,
        n % 4,
        n.fmod(4),
        n & 6,
        n.clamp(-2, 3),
        n.sum(1),
        n.float(),
    ),
    "logic": lambda t, F, x: (
        (m := x > 0) & (x <= 1),
        ~m,
        m.any(1),
        m.all(-1),
        x.masked_fill(m, 2),
        x.tril(),
        x.isnan(),
    ),
    "reductions": lambda t, F, x: (x.sum(), x.mean((0, 2)), x.amax(1), *x.min(2), x.argmax(), x.var(1), x.norm(dim=-1)),
    "running": lambda t, F, x: (x.cumsum(0), x.cumprod(3), x.logsumexp(1), x.prod(1)),
    "ordering": lambda t, F, x: (*x.topk(2, 1), *x.round().sort(stable=True, descending=True), x.argsort(2)),
    "reads": lambda t, F, x: (
        x[:, index(t, 3, -1, 0)],
        x[:, index(t, 1, 2), index(t, [0], [-1])],
        x[:, index(t, 1, 2), :, index(t, 0, 5)],
        x.gather(1, x.argsort(1)[:, :2]),
        x.index_select(2, index(t, 5, 5, 0)),
    ),
    "scatters": lambda t, F, x: (
        x.scatter(1, x.argsort(1)[:, :2], 3.0),
        x.index_add(1, index(t, 1, 1, 0), x[:, :3]),
        x.index_fill(3, index(t, 2), 1.0),
        F.one_hot(x.argmax(1), 4),
    ),
    "products": lambda t, F, x: (
        x @ x.mT,
        t.einsum("abcd,aecd->abe", x, x),
        F.linear(x, weight(t, 3, 8)),
        x @ weight(t, 8),
    ),
    "activations": lambda t, F, x: tuple(
        each(x * 3)
        for each in (F.relu, F.relu6, F.gelu, F.silu, F.elu, F.selu, F.mish, F.hardswish, F.hardsigmoid, F.leaky_relu)
    ),
    "softmax": lambda t, F, x: (
        x.softmax(1),
        x.log_softmax(-1),
        F.gelu(x, approximate="tanh"),
        F.softplus(x),
        F.glu(x),
    ),
    "normalization": lambda t, F, x: (
        F.layer_norm(x, (6, 8)),
        F.group_norm(x, 2, weight(t, 4), weight(t, 4)),
        F.instance_norm(x),
        F.rms_norm(x, (8,)),
        F.normalize(x),
    ),
    "convolution": lambda t, F, x: (
        F.conv2d(x, weight(t, 6, 2, 3, 2), weight(t, 6), (2, 1), (1, 0), (1, 2), 2),
        F.conv_transpose2d(x, weight(t, 4, 3, 3, 3), weight(t, 6), 2, 1, 1, 2),
        F.conv1d(x.flatten(2), weight(t, 2, 4, 3), padding="same"),
    ),
    "pooling": lambda t, F, x: (
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, 3, 2, ceil_mode=True),
        F.max_pool2d(x, 13, 1, 6),
        F.avg_pool2d(x, 3, 2, 1),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        *F.max_pool2d(x, 2, return_indices=True),
    ),
    "adaptive pooling": lambda t, F, x: tuple(
        pool(x, size) for pool in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d) for size in (1, 2, (4, 3))
    ),
    "padding": lambda t, F, x: (
        F.pad(x, (1, -2, 0, 3), value=2.0),
        *(F.pad(x, (1, 2, 2, 0), mode) for mode in ("reflect", "replicate", "circular")),
    ),
    "resampling": lambda t, F, x: (
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, (9, 5)),
        F.interpolate(x, (12, 24), mode="nearest-exact"),
        F.interpolate(x, scale_factor=1.7, mode="bilinear"),
        F.interpolate(x, (1, 11), mode="bilinear"),
        F.interpolate(x, (5, 11), mode="bicubic", align_corners=True),
        F.interpolate(x, (3, 5), mode="bilinear", antialias=True),
    ),
    "patches": lambda t, F, x: (
        F.unfold(x, 3),
        F.pixel_shuffle(x, 2),
        F.grid_sample(x, x[..., :2], align_corners=False),
    ),
    "attention": lambda t, F, x: (
        F.scaled_dot_product_attention(x, x, x, is_causal=True),
        F.scaled_dot_product_attention(x, x, x, x[..., :6] > 1),  # Some queries see no key.
        F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], x[:, :1, :, :6], enable_gqa=True),
    ),
    "sizes": lambda t, F, x: (x / len(x) ** 0.5, t.arange(len(x)) * 2, x.new_ones(len(x) + 1, 2), x[: len(x) // 2 + 1]),
}
EVERY_RUN = ("views", "writes", "attention")
LEAST_OPSETS = {"integers": 18, "scatters": 16}


def holds(name, batches, **options):
    program = clorch.onnx.export(
        function(lambda x: CASES[name](clorch, clorch.nn.functional, x)), (sample(clorch, 3, 4, 6, 8),), **options
    )
    checked(program)
    for batch in batches:
        expected = CASES[name](torch, torch.nn.functional, sample(torch, batch, 4, 6, 8, seed=2))
        expected = expected if isinstance(expected, tuple) else (expected,)
        assert_matches(program(sample(clorch, batch, 4, 6, 8, seed=2)), expected, tolerance=1e-5)


@pytest.mark.parametrize("name", [pytest.param(name, marks=() if name in EVERY_RUN else long) for name in CASES])
def test_at_other_batch_sizes(name):
    holds(name, (1, 5), dynamic_shapes=({0: "batch"},))


@long
@pytest.mark.parametrize("opset", [11, 17, 23])
@pytest.mark.parametrize("name", CASES)
def test_at_fixed_sizes_in_other_opsets(name, opset):
    if opset < LEAST_OPSETS.get(name, 0):
        with pytest.raises(clorch.onnx.errors.UnsupportedOperatorError, match="opset_version"):
            holds(name, (3,), opset_version=opset)
    else:
        holds(name, (3,), opset_version=opset)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"batch_first": True}),
        pytest.param("LSTM", {"num_layers": 2, "bidirectional": True}, marks=long),
        pytest.param("GRU", {"bidirectional": True}, marks=long),
        pytest.param("RNN", {"nonlinearity": "relu", "bias": False}, marks=long),
    ],
)
def test_recurrent_layers(kind, options):
    ours, theirs = (lib.manual_seed(0) and getattr(lib.nn, kind)(3, 4, **options) for lib in (clorch, torch))
    program = clorch.onnx.export(ours, (sample(clorch, 5, 2, 3),), dynamic_shapes=({0: "first", 1: "second"},))
    assert kind in checked(program)
    for shape in ((1, 1, 3), (7, 4, 3)):
        expected = [each.detach() for each in torch.utils._pytree.tree_leaves(theirs(sample(torch, *shape)))]
        assert_matches(list(program(sample(clorch, *shape))), expected, tolerance=1e-5)


@long
def test_a_projecting_lstm_is_written_out():
    ours, theirs = (
        lib.manual_seed(0) and lib.nn.LSTM(3, 4, proj_size=2, bidirectional=True) for lib in (clorch, torch)
    )
    program = clorch.onnx.export(ours, (sample(clorch, 3, 2, 3),))
    assert_matches(program(sample(clorch, 3, 2, 3))[0], theirs(sample(torch, 3, 2, 3))[0].detach(), tolerance=1e-5)
    with pytest.raises(clorch.onnx.OnnxExporterError, match="fixed length"):
        clorch.onnx.export(ours, (sample(clorch, 3, 2, 3),), dynamic_shapes=({0: "steps"},))


def test_views_are_plain_operators():
    heads = function(lambda x: x.split(8, 2)[1].view(len(x), -1, 2, 4).transpose(1, 2))
    program = clorch.onnx.export(heads, (sample(clorch, 2, 5, 24),), dynamic_shapes=({0: "batch", 1: "time"},))
    assert checked(program) == ["Slice", "Reshape", "Transpose"]


def test_a_dynamic_size_may_be_zero():
    merged = function(lambda x: x.permute(2, 1, 0).reshape(-1, len(x)))
    program = clorch.onnx.export(merged, (clorch.ones(3, 5, 2),), dynamic_shapes=({0: "batch", 1: "past"},))
    assert program(clorch.ones(4, 0, 2))[0].shape == (0, 4)


def test_draws_follow_their_distributions():
    draws = function(
        lambda x: (clorch.randn_like(x), clorch.randn_like(x), x.clone().uniform_(2, 4), clorch.dropout(x, 0.25, True))
    )
    x = clorch.ones(100, 100)
    first, second, uniform, dropped = clorch.onnx.export(draws, (x,))(x)
    assert abs((first - second).var() - 2) < 0.2 and abs(first.mean()) < 0.07
    assert 2 <= uniform.min() < 2.01 and 3.99 < uniform.max() <= 4
    assert abs((dropped == 0).float().mean() - 0.25) < 0.03 and dropped.max().item() == pytest.approx(4 / 3)
