"""`linear_cross_entropy` in chunks."""

import itertools

import pytest
import torch

import clorch
from clorch._operators.neural.chunking import rows_in_chunk
from tests.footprint import peak_bytes
from tests.oracle import agree, fail_alike, sample, with_gradients

pytestmark = pytest.mark.filterwarnings("ignore:linear_cross_entropy")


def chunked(lib, *operands, size=3, **keywords):
    options = lib.nn.LinearCrossEntropyOptions(batch_chunk_size=size)
    return lib.nn.functional.linear_cross_entropy(*operands, options=options, **keywords)


def operands(lib, dtype="float32"):
    return (
        sample(lib, 8, 4, dtype=dtype, grad=True),
        sample(lib, 7, 4, dtype=dtype, grad=True),
        sample(lib, 8, dtype="int64"),
    )


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("kind", ["labels", "probabilities"])
def test_values_and_gradients(kind, reduction):
    def case(lib, outputs, is_weighted, smoothing):
        x, matrix, bias = (sample(lib, *shape, grad=True) for shape in [(8, 4), (*outputs, 4), outputs])
        weight = sample(lib, 7, seed=1).abs() if is_weighted else None
        if kind == "labels":
            target = sample(lib, 8, *outputs[1:], dtype="int64")
            ignored, trained = int(target.flatten()[0]), []
        else:
            target, ignored = sample(lib, 8, *outputs).softmax(1), None
            trained = [each.requires_grad_() for each in (target, weight) if each is not None]
        keywords = {"weight": weight, "reduction": reduction, "ignore_index": ignored, "label_smoothing": smoothing}
        return with_gradients(
            lib, chunked(lib, x, matrix, target, linear_bias=bias, **keywords), x, matrix, bias, *trained
        )

    cases = [((7,), False, 0.0), ((7,), True, 0.0), ((7, 2), True, 0.2)]
    agree(lambda lib: [case(lib, *each) for each in cases], executors=["cold"])
    if reduction == "mean":  # XLA needs seconds for each, and this one takes every path.
        agree(lambda lib: case(lib, *cases[-1]), executors=["hot"])


def test_a_frozen_weight_and_a_class_that_is_ruled_out():
    def body(lib):
        x, matrix, labels = operands(lib)
        bias = lib.tensor([0.0] * 6 + [-lib.inf])
        return with_gradients(lib, chunked(lib, x, matrix.detach(), labels % 6, linear_bias=bias, size=4), x)

    agree(body)


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_dtypes(dtype):
    def body(lib):
        x, matrix, labels = operands(lib, dtype)
        return with_gradients(lib, chunked(lib, x, matrix, labels), x, matrix)

    agree(body)


def test_transforms_give_what_they_give_for_the_whole():
    def body(lib):
        x, matrix, labels = operands(lib)

        def loss(x, matrix):
            return (
                chunked(lib, x, matrix, labels)
                if lib is clorch
                else lib.nn.functional.cross_entropy(x @ matrix.T, labels)
            )

        (first,) = lib.autograd.grad(loss(x, matrix), x, create_graph=True)
        second = with_gradients(lib, first, x, matrix)
        x, matrix = x.detach(), matrix.detach()
        tangent = lib.func.jvp(loss, (x, matrix), (x.cos(), matrix.cos()))
        return (
            second,
            tangent,
            lib.vmap(lib.func.grad(loss, 1), (0, None))(x.view(8, 2, 2).transpose(0, 1).repeat(1, 1, 2), matrix),
        )

    agree(body, executors=["cold"])


def test_chunks_are_as_long_as_pytorchs():
    methods = [{"chunking_method": each} for each in ("auto", "aspect_ratio", "aspect_ratio:3", None)]
    choices = [*methods, {"batch_chunk_size": 1}, {"batch_chunk_size": 1, "chunking_method": None}]
    for choice, rows, classes, dtype in itertools.product(choices, (1, 37, 600), (3, 50, 999), ("float32", "float16")):
        theirs = torch.nn.LinearCrossEntropyOptions(**choice)._adjust(
            rows, 8, classes, getattr(torch, dtype), torch.device("cpu")
        )
        input = clorch.empty(rows, 8, dtype=getattr(clorch, dtype))
        assert rows_in_chunk(clorch.nn.LinearCrossEntropyOptions(**choice), input, classes) == theirs.batch_chunk_size


def test_a_size_that_contradicts_the_method():
    def body(lib):
        options = lib.nn.LinearCrossEntropyOptions(batch_chunk_size=3, chunking_method="aspect_ratio")
        lib.nn.functional.linear_cross_entropy(*operands(lib), options=options)

    fail_alike(body, "chunks of 4 rows")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x, matrix, labels: (x, matrix, labels + 7),
        lambda x, matrix, labels: (x, matrix, labels[:6]),
        lambda x, matrix, labels: (x, matrix, labels.float()),
        lambda x, matrix, labels: (x, matrix, labels[:, None].expand(8, 7)),
        lambda x, matrix, labels: (x, matrix.double(), labels),
    ],
)
def test_mistakes_fail_as_for_the_whole(spoil):
    def body(lib):
        given = spoil(*operands(lib))
        chunked(lib, *given) if lib is clorch else lib.nn.functional.linear_cross_entropy(*given)

    fail_alike(body)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_logits_never_exist_whole(smoothing, executor):
    options = clorch.nn.LinearCrossEntropyOptions(batch_chunk_size=16)
    layer = clorch.nn.LinearCrossEntropyLoss(8, 2048, label_smoothing=smoothing, options=options)
    x, labels = sample(clorch, 512, 8, grad=True), sample(clorch, 512, dtype="int64")
    assert peak_bytes(lambda: layer(x, labels).backward(), executor) < 4 * 512 * 2048 / 2
