"""Activations, norms, dropouts and losses, where PyTorch's op database has no samples."""

import math
import pickle

import pytest

import clorch
from tests.oracle import agree, fail_alike, sample, with_gradients

EDGES = [-math.inf, -100.0, -3.0, -0.5, 0.0, 0.5, 3.0, 100.0, math.inf]
GATES = [
    "elu",
    "selu",
    "celu",
    "hardswish",
    "hardsigmoid",
    "hardshrink",
    "softshrink",
    "logsigmoid",
    "mish",
    "softplus",
    "rrelu",
]


def test_activations_at_kinks_and_infinities():
    def body(lib):
        F, x = lib.nn.functional, lib.tensor(EDGES, requires_grad=True)
        results = [getattr(F, name)(x) for name in GATES] + [F.threshold(x, 0.5, 9), x.prelu(lib.tensor([0.3]))]
        return [with_gradients(lib, result, x) for result in results]

    agree(body)


def test_in_place_forms_return_their_input_and_keep_its_gradient():
    calls = [
        lambda lib, x: lib.nn.functional.elu_(x, 2.0),
        lambda lib, x: lib.nn.functional.hardswish(x, inplace=True),
        lambda lib, x: lib.selu_(x),
        lambda lib, x: lib.celu_(x, 0.5),
        lambda lib, x: lib.threshold_(x, 0.1, -2),
        lambda lib, x: lib.rrelu_(x, training=True),
        lambda lib, x: lib.dropout_(x, 0.3, True),
        lambda lib, x: lib.feature_dropout_(x, 0.3, True),
        lambda lib, x: lib.alpha_dropout_(x, 0.3, True),
        lambda lib, x: lib.feature_alpha_dropout_(x, 0.3, True),
        lambda lib, x: lib.nn.functional.dropout1d(x, inplace=True),
    ]

    def body(lib):
        leaf, found = sample(lib, 2, 4, 3, grad=True), []
        for call in calls:
            x = leaf * 2
            assert call(lib, x) is x
            found.append(with_gradients(lib, x, leaf))
        return found

    agree(body)


def test_random_ops_follow_the_stream():
    def body(lib):
        F, x = lib.nn.functional, sample(lib, 4, 6, grad=True)
        dropped, keep = lib.native_dropout(x, 0.3, True)
        results = [
            dropped,
            F.gumbel_softmax(x, tau=0.5),
            F.gumbel_softmax(x, hard=True, dim=0),
            F.dropout1d(x, 0.4),
            F.alpha_dropout(x.T, 0.2, True),
            lib.rrelu(x.T, 0.1, 0.9, True),
            lib.rrelu(x, 0.1, 0.9, True, lib.Generator().manual_seed(3)),
        ]
        return [with_gradients(lib, each, x) for each in results], keep, lib.native_dropout(x, 0.3, False), lib.rand(2)

    agree(body)


def test_native_dropout_with_train_left_open():
    def body(lib):
        x = sample(lib, 8, grad=True)
        return with_gradients(lib, lib.native_dropout(x, 0.3, None)[0], x)

    agree(body)


def test_top_level_norms_take_their_parameters_first():
    def body(lib):
        x, weight, bias = sample(lib, 2, 4, 3, grad=True), sample(lib, 4), sample(lib, 4, seed=1)
        mean, var = lib.zeros(4), lib.ones(4)
        results = [
            lib.instance_norm(x, weight, bias, mean, var, True, 0.3, 1e-3, False),
            lib.batch_norm(x, weight, bias, mean, var, True, 0.3, 1e-3, False),
            lib.instance_norm(x, weight, bias, mean.clone(), var.clone(), False, 0.3, 1e-3, False),
            lib._native_batch_norm_legit_no_training(x, weight, bias, mean, var, 0.3, 1e-3)[0],
            lib.group_norm(x, 2, weight, bias, 1e-3, False),
            lib.layer_norm(x.mT, [4], weight, bias, 1e-3, False),
            lib.rms_norm(x.mT, [4], weight),
        ]
        return [with_gradients(lib, each, x) for each in results], mean, var

    agree(body)


@pytest.mark.parametrize("reduction", [0, 1, 2])
def test_top_level_losses_number_their_reductions(reduction):
    def body(lib):
        a, b, c = (sample(lib, 3, 4, seed=seed) for seed in range(3))
        return [
            lib.binary_cross_entropy_with_logits(a, b.sigmoid(), c.abs(), c[0].exp(), reduction),
            lib.cosine_embedding_loss(a, b, c[:, 0].sign(), 0.1, reduction),
            lib.hinge_embedding_loss(a, c.sign(), 0.5, reduction),
            lib.kl_div(a, b, reduction, log_target=True),
            lib.margin_ranking_loss(a, b, c.sign(), 0.2, reduction),
            lib.poisson_nll_loss(a.exp(), b.exp(), False, True, 1e-3, reduction),
            lib.triplet_margin_loss(a, b, c, 0.0, 1.5, 1e-3, True, reduction),
            lib.ctc_loss(a[:, None], lib.tensor([[1, 2]]), [3], [2], 0, reduction),
        ]

    agree(body, executors=("cold",))


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize(
    "targets", [[0, 0, 1, 1, 0, 0, 1, 0, 1], [[0, 0, 9, 9, 9], [9] * 5, [1, 1, 9, 9, 9], [0, 0, 1, 0, 1]]]
)
def test_ctc_with_repeats_no_labels_and_impossible_alignments(targets, zero_infinity):
    def body(lib):
        x = sample(lib, 4, 4, 3, grad=True)
        lengths = lib.tensor([4, 3, 2, 4]), lib.tensor([2, 0, 2, 5])
        losses = lib.nn.functional.ctc_loss(x.log_softmax(2), lib.tensor(targets), *lengths, 2, "none", zero_infinity)
        return with_gradients(lib, losses, x)

    agree(body)


def test_bags_with_ties_gaps_padding_and_frequencies():
    def body(lib):
        F, table = lib.nn.functional, sample(lib, 5, 3).round().requires_grad_()
        rows, offsets = lib.tensor([2, 0, 0, 1, 1, 1, 4, 3]), lib.tensor([0, 2, 2, 7])
        results = [F.embedding_bag(rows, table, offsets, mode=mode, padding_idx=-2) for mode in ("sum", "mean", "max")]
        results += [
            F.embedding_bag(rows, table, offsets, mode=mode, scale_grad_by_freq=True) for mode in ("sum", "mean")
        ]
        results += [lib.embedding_bag(table, rows, offsets, False, 2)[0], lib.embedding(table, rows, 1)]
        renormed = lib.embedding_renorm_(table.detach().clone(), rows[:2], 0.5, 1.0)
        return [with_gradients(lib, each, table) for each in results], renormed

    agree(body)


def attend(lib, query, memory, **options):
    packed, bias, out = sample(lib, 12, 4) / 2, sample(lib, 12), sample(lib, 4, 4)
    learned = options.pop("learned", (None, None))
    zero, p = options.pop("zero", False), options.pop("p", 0.0)
    return lib.nn.functional.multi_head_attention_forward(
        query, memory, memory, 4, 2, packed, bias, *learned, zero, p, out, None, **options
    )


@pytest.mark.parametrize("need_weights", [False, True])
def test_multi_head_attention(need_weights):
    def body(lib):
        x, memory = sample(lib, 3, 2, 4, grad=True), sample(lib, 5, 2, 4)
        future, padding = lib.ones(3, 3).triu(1).bool(), lib.tensor([[False, False, True], [False] * 3])
        learned = sample(lib, 1, 1, 4), sample(lib, 1, 1, 4, seed=1)
        cases = [
            (x, x, {"attn_mask": future, "is_causal": True}),
            (x, x, {"attn_mask": future, "key_padding_mask": padding, "learned": learned, "zero": True}),
            (x, memory, {"p": 0.3, "attn_mask": sample(lib, 4, 3, 5), "average_attn_weights": False}),
            (x, memory, {"static_k": sample(lib, 4, 6, 2), "static_v": sample(lib, 4, 6, 2, seed=1)}),
            (x[:, 0], x[:, 1], {"key_padding_mask": padding[0]}),
        ]
        results = [attend(lib, *pair, need_weights=need_weights, **options) for *pair, options in cases]
        return [(with_gradients(lib, output, x), weights) for output, weights in results]

    agree(body)


def test_floors_and_ties_in_gradients():
    def body(lib):
        F, x = lib.nn.functional, lib.tensor([[0.3, 0.4], [0.0, 0.0], [1.0, 1.0], [1.0, 0.0]], requires_grad=True)
        other = sample(lib, 4, 2)
        results = [F.pdist(x, p) for p in (0, 0.5, 1, 3, math.inf)]
        results += [F.cosine_similarity(x, other, eps=1.0), F.gaussian_nll_loss(other, -other, x, eps=0.5)]
        results += [F.huber_loss(x, other, weight=other.abs()), F.kl_div(x, x.detach(), reduction="batchmean")]
        return [with_gradients(lib, each, x) for each in results]

    agree(body)


BAD_CALLS = [
    lambda lib, F, x: F.celu(x, 0),
    lambda lib, F, x: F.glu(x, 0),
    lambda lib, F, x: F.prelu(x, x[:, 0]),
    lambda lib, F, x: F.prelu(x, x[0].double()),
    lambda lib, F, x: F.dropout1d(x[0]),
    lambda lib, F, x: F.alpha_dropout(x, 2),
    lambda lib, F, x: F.alpha_dropout(x.long(), 0.5, True),
    lambda lib, F, x: lib.dropout(x, 2, True),
    lambda lib, F, x: lib.kl_div(x, x, "mean"),
    lambda lib, F, x: F.one_hot(lib.tensor([-1, 2])),
    lambda lib, F, x: F.one_hot(lib.tensor([2]), 2),
    lambda lib, F, x: F.instance_norm(x[..., None]),
    lambda lib, F, x: F.instance_norm(x[None], use_input_stats=False),
    lambda lib, F, x: F.local_response_norm(x, 2),
    lambda lib, F, x: F.cosine_similarity(x.long(), x.long()),
    lambda lib, F, x: F.pdist(x, -1),
    lambda lib, F, x: F.bilinear(x, x[:2], lib.ones(2, 4, 4)),
    lambda lib, F, x: F.smooth_l1_loss(x, x, beta=-1),
    lambda lib, F, x: F.soft_margin_loss(x, x.clone().requires_grad_()),
    lambda lib, F, x: F.gaussian_nll_loss(x, x, -1.0),
    lambda lib, F, x: F.multi_margin_loss(x, lib.tensor([0, 1, 4])),
    lambda lib, F, x: F.multilabel_margin_loss(x[0], lib.tensor([0, -1, 9, 1])),
    lambda lib, F, x: F.ctc_loss(x, lib.tensor([1]), (4,), (1,)),
    lambda lib, F, x: F.ctc_loss(x, lib.tensor([1, 1]), (3,), (1,)),
    lambda lib, F, x: F.embedding_bag(lib.tensor([0, 5]), x, lib.tensor([0])),
    lambda lib, F, x: F.embedding_bag(lib.tensor([0, 1]), x, lib.tensor([1])),
    lambda lib, F, x: F.embedding_bag(lib.tensor([0, 1]), x),
    lambda lib, F, x: F.embedding_bag(lib.tensor([[0, 1]]), x, per_sample_weights=x[:1, :2]),
    lambda lib, F, x: F.linear_cross_entropy(x, x.T, lib.tensor([0, 1, 2])),
    lambda lib, F, x: attend(lib, x, x, is_causal=True),
    lambda lib, F, x: attend(lib, x, x, attn_mask=x),
    lambda lib, F, x: attend(lib, x, x, key_padding_mask=x[0]),
]


@pytest.mark.parametrize("call", BAD_CALLS)
def test_bad_input(call):
    fail_alike(lambda lib: call(lib, lib.nn.functional, sample(lib, 3, 4)))


def test_a_ctc_label_outside_the_classes_is_refused():
    with pytest.raises(RuntimeError, match="target 7 is out of range"):
        clorch.nn.functional.ctc_loss(sample(clorch, 3, 4), clorch.tensor([7]), (3,), (1,))


def test_functions_pickle_by_name():
    for function in (clorch.dropout, clorch.feature_dropout_, clorch.nn.functional.softplus, clorch.threshold_):
        assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize("mode", range(3))
def test_embedding_bags_auxiliary_results(mode):
    def body(lib):
        table, indices, offsets = sample(lib, 5, 2), lib.tensor([1, 2, 2, 4, 0]), lib.tensor([0, 2, 2, 5])
        return [
            lib.embedding_bag(table, indices, offsets, False, mode),
            lib.embedding_bag(table.double(), indices.int(), offsets.int(), False, mode),
            lib.embedding_bag(table.T.contiguous().T, indices.int(), offsets, False, mode),
            lib.embedding_bag(table.requires_grad_(), indices, offsets, False, mode, False, None, True, 2),
        ]

    agree(body)


def test_threshold_writes_to_an_expanded_tensor():
    def body(lib):
        row, functional = sample(lib, 1, 6), lib.nn.functional
        functional.threshold(row.expand(2, 6), 0.0, -1.0, inplace=True)
        return functional.threshold_(row.expand(3, 6), 0.5, 0.25), row

    agree(body, executors=("cold",))


def test_hardshrink_rounds_its_bound_to_a_half_type():
    def body(lib):
        x = lib.tensor([0.3, -0.3, 0.31]).bfloat16().requires_grad_()
        return with_gradients(lib, lib.nn.functional.hardshrink(x, 0.3), x)

    agree(body, executors=("cold",))
