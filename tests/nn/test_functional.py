"""The functions behind the common layers give PyTorch's values, gradients and errors."""

import pytest

from tests.oracle import agree, fail_alike, sample, with_gradients


def labels(lib, *values):
    return lib.tensor(values)


def causal_mask(lib):
    return lib.arange(4)[:, None] > lib.arange(5)  # Its first row sees nothing.


# name: (shapes of the differentiable inputs, the call)
CALLS = {
    "linear": ([(2, 3, 4), (5, 4), (5,)], lambda lib, F, x, w, b: F.linear(x, w, b) + F.linear(x[0, 0], w[0])),
    "activations": ([(3, 4)], lambda lib, F, x: F.relu(x) + F.leaky_relu(x, 0.2) * F.silu(x) + F.relu6(x * 5)),
    "gelu": ([(3, 4)], lambda lib, F, x: F.gelu(x) * F.gelu(x, approximate="tanh")),
    "in_place": ([(3, 4)], lambda lib, F, x: F.relu(x * 2, True) + F.leaky_relu_(x + 1) + F.hardtanh_(x - 0)),
    "softmax": ([(3, 4)], lambda lib, F, x: F.softmax(x, 0) * F.log_softmax(x, -1) + F.softmin(x, 1)),
    "conv1d": ([(2, 4, 9), (6, 2, 3)], lambda lib, F, x, w: F.conv1d(x, w, None, 2, 3, 2, 2)),
    "conv2d": ([(2, 3, 6, 5), (4, 3, 3, 2), (4,)], lambda lib, F, x, w, b: F.conv2d(x, w, b, (2, 1), (1, 0))),
    "conv2d_same": ([(3, 6, 5), (3, 1, 3, 3)], lambda lib, F, x, w: F.conv2d(x, w, padding="same", groups=3)),
    "conv3d": ([(1, 2, 4, 4, 3), (2, 2, 2, 2, 2)], lambda lib, F, x, w: F.conv3d(x, w)),
    "max_pool_tiled": ([(2, 3, 7, 6)], lambda lib, F, x: F.max_pool2d(x.relu(), 2)),
    "max_pool_padded": ([(2, 3, 7, 6)], lambda lib, F, x: F.max_pool2d(x, 3, padding=1, ceil_mode=True)),
    "max_pool_overlapping": ([(3, 8, 7)], lambda lib, F, x: F.max_pool2d(x.relu(), 3, 2, 1, (1, 2))),
    "max_pool_indices": ([(2, 3, 9)], lambda lib, F, x: lib.mul(*F.max_pool1d(x, 3, 2, 1, return_indices=True))),
    "avg_pool": (
        [(2, 3, 7, 6)],
        lambda lib, F, x: F.avg_pool2d(x, 3, 2, 1, True) * F.avg_pool2d(x, 3, 2, 1, True, False),
    ),
    "adaptive_pool": ([(2, 3, 7, 6)], lambda lib, F, x: F.adaptive_avg_pool2d(x, (3, 2))),
    "layer_norm": ([(2, 3, 4), (3, 4), (3, 4)], lambda lib, F, x, w, b: F.layer_norm(x, (3, 4), w, b)),
    "batch_norm": ([(4, 3, 2), (3,), (3,)], lambda lib, F, x, w, b: F.batch_norm(x, None, None, w, b, True)),
    "group_norm": ([(2, 6, 3), (6,), (6,)], lambda lib, F, x, w, b: F.group_norm(x, 2, w, b)),
    "embedding": ([(5, 3)], lambda lib, F, w: F.embedding(labels(lib, 1, 1, 4, 0), w, -1, scale_grad_by_freq=True)),
    "embedding_max_norm": ([(5, 3)], lambda lib, F, w: F.embedding(labels(lib, 1, 1, 4), w, max_norm=0.5)),
    "attention": ([(2, 2, 4, 3)] * 3, lambda lib, F, *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True)),
    "attention_masked": (
        [(2, 4, 4, 3), (2, 2, 5, 3), (2, 2, 5, 2)],
        lambda lib, F, *qkv: F.scaled_dot_product_attention(*qkv, causal_mask(lib), scale=0.7, enable_gqa=True),
    ),
    "attention_dropout": (
        [(2, 4, 3), (2, 5, 3), (2, 5, 3), (4, 5)],
        lambda lib, F, *qkvm: F.scaled_dot_product_attention(*qkvm, 0.3),
    ),
    "dropout": ([(4, 9)], lambda lib, F, x: F.dropout(x, 0.3) + F.dropout(x.t(), 0.6).t()),
    "cross_entropy": (
        [(2, 4, 3)],
        lambda lib, F, x: F.cross_entropy(
            x, labels(lib, [0, 3, 1], [2, 2, 1]), x.detach()[0, :, 0].abs(), ignore_index=1, label_smoothing=0.1
        ),
    ),
    "cross_entropy_soft": ([(3, 4), (3, 4)], lambda lib, F, x, y: F.cross_entropy(x, y.softmax(1), reduction="none")),
    "nll_loss": ([(3, 4)], lambda lib, F, x: F.nll_loss(x, labels(lib, 0, -100, 3), reduction="none")),
    "binary": ([(3, 4), (3, 4)], lambda lib, F, x, y: F.binary_cross_entropy(x.sigmoid(), y.sigmoid())),
    "logits": (
        [(3, 4), (3, 4)],
        lambda lib, F, x, y: F.binary_cross_entropy_with_logits(x, y.sigmoid(), pos_weight=x.detach()[0].abs()),
    ),
    "regression": ([(3, 4), (3, 4)], lambda lib, F, x, y: F.mse_loss(x, y) * F.l1_loss(x, y, reduction="sum")),
    "pad": (
        [(2, 4, 5)],
        lambda lib, F, x: sum(
            F.pad(x, (2, -1, 1, 3), mode) for mode in ("constant", "reflect", "replicate", "circular")
        ),
    ),
}


@pytest.mark.parametrize(("shapes", "call"), CALLS.values(), ids=CALLS)
def test_values_and_gradients(shapes, call):
    def body(lib):
        inputs = [sample(lib, *shape, grad=True, seed=seed) for seed, shape in enumerate(shapes)]
        return with_gradients(lib, call(lib, lib.nn.functional, *inputs), *inputs)

    agree(body)


@pytest.mark.parametrize(
    "name", ["gelu", "softmax", "conv2d", "max_pool_tiled", "layer_norm", "batch_norm", "attention_dropout"]
)
def test_second_derivatives(name):
    shapes, call = CALLS[name]

    def body(lib):
        inputs = [sample(lib, *shape, dtype="float64", grad=True, seed=seed) for seed, shape in enumerate(shapes)]
        first = lib.autograd.grad(call(lib, lib.nn.functional, *inputs).pow(3).sum(), inputs, create_graph=True)
        return lib.autograd.grad(sum(each.square().sum() for each in first), inputs)

    agree(body)


def test_batch_norm_tracks_and_uses_running_statistics():
    def body(lib):
        x, mean, variance = sample(lib, 4, 3, 5, grad=True), lib.zeros(3), lib.ones(3)
        trained = lib.nn.functional.batch_norm(x, mean, variance, training=True, momentum=0.3)
        evaluated = lib.nn.functional.batch_norm(x, mean, variance)
        return mean, variance, with_gradients(lib, trained * evaluated, x)

    agree(body)


def test_channels_last_survives_a_convolutional_block():
    def body(lib):
        F = lib.nn.functional
        x = sample(lib, 2, 3, 6, 6).contiguous(memory_format=lib.channels_last)
        return F.max_pool2d(F.relu(F.batch_norm(F.conv2d(x, sample(lib, 4, 3, 3, 3)), None, None, training=True)), 2)

    agree(body, strides=True)


MISTAKES = {
    "linear_shape": lambda lib, F: F.linear(lib.ones(2, 3), lib.ones(4, 5)),
    "linear_dtype": lambda lib, F: F.linear(lib.ones(2, 3).double(), lib.ones(4, 3)),
    "conv_channels": lambda lib, F: F.conv2d(lib.ones(1, 2, 5, 5), lib.ones(4, 3, 3, 3)),
    "conv_too_small": lambda lib, F: F.conv2d(lib.ones(1, 3, 2, 5), lib.ones(4, 3, 3, 3)),
    "conv_dtype": lambda lib, F: F.conv2d(lib.ones(1, 3, 5, 5).double(), lib.ones(4, 3, 3, 3)),
    "pool_too_small": lambda lib, F: F.max_pool2d(lib.ones(1, 1, 1, 1), 2),
    "batch_of_one": lambda lib, F: F.batch_norm(lib.ones(1, 3), None, None, training=True),
    "layer_norm_shape": lambda lib, F: F.layer_norm(lib.ones(2, 3), (4,)),
    "label_count": lambda lib, F: F.cross_entropy(lib.ones(2, 3), labels(lib, 0, 1, 2)),
    "label_dtype": lambda lib, F: F.cross_entropy(lib.ones(2, 3), lib.ones(2)),
    "label_negative": lambda lib, F: F.nll_loss(lib.ones(2, 3), labels(lib, 0, -1)),
    "reduction": lambda lib, F: F.mse_loss(lib.ones(2), lib.ones(2), reduction="average"),
    "probability": lambda lib, F: F.binary_cross_entropy(lib.full((2,), 1.5), lib.ones(2)),
    "float_indices": lambda lib, F: F.embedding(lib.ones(2), lib.ones(3, 2)),
    "dropout": lambda lib, F: F.dropout(lib.ones(2), 1.5),
    "softmax_of_integers": lambda lib, F: F.softmax(lib.arange(3), 0),
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_mistakes_raise_at_the_call(mistake):
    fail_alike(lambda lib: mistake(lib, lib.nn.functional))


@pytest.mark.parametrize("name", ["nll_loss", "cross_entropy"])
def test_class_weights_may_require_grad_only_while_nothing_is_recorded(name):
    def loss(lib, grad):
        weight = lib.ones(3, requires_grad=True)
        return getattr(lib.nn.functional, name)(sample(lib, 2, 3, grad=grad), labels(lib, 0, 2), weight)

    fail_alike(lambda lib: loss(lib, grad=False))
    agree(lambda lib: lib.no_grad()(loss)(lib, grad=True), executors=["cold"])


def test_the_old_name_of_the_mean_reduction_works_and_warns():
    def body(lib):
        with pytest.warns(UserWarning, match="elementwise_mean"):
            return lib.nn.MSELoss(reduction="elementwise_mean")(sample(lib, 3), lib.ones(3))

    agree(body, executors=["cold"])


def test_only_the_functional_group_norm_refuses_a_single_value_for_each_group():
    fail_alike(lambda lib: lib.nn.functional.group_norm(sample(lib, 1, 2, 1), 2))
    agree(lambda lib: lib.group_norm(lib.zeros(1, 2, 1), 2), executors=["cold"])
    agree(lambda lib: lib.nn.functional.group_norm(lib.zeros(2, 2), 2), executors=["cold"])
