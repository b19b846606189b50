"""What libraries touch in PyTorch's compiler and its private modules."""

import itertools

import pytest
import torch
from clorch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

import clorch
from clorch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from tests.oracle import agree, assert_matches, fail_alike, sample, with_gradients


def test_hints_leave_a_function_as_it_is():
    dynamo = clorch._dynamo

    @dynamo.disable(recursive=False)
    @dynamo.allow_in_graph
    def doubled(x):
        dynamo.mark_static_address(x)
        dynamo.mark_dynamic(x, 0)
        dynamo.graph_break()
        return 2 * x

    assert doubled(clorch.ones(2)).tolist() == [2, 2]


def test_compiled_modules_can_be_recognised():
    assert isinstance(clorch.compile(clorch.nn.ReLU()), clorch._dynamo.eval_frame.OptimizedModule)


def test_a_number_tensor_is_an_index_under_vmap():
    def body(lib):
        table, several = sample(lib, 2, 4, 3, grad=True), lib.tensor([0, 2])

        def picked(row, column):
            return table[row, 1, column], table[row], table[:, column], table[row, :, several]

        results = lib.vmap(picked)(lib.tensor([1, 0]), lib.tensor([2, 1]))
        return [with_gradients(lib, result, table) for result in results]

    with TransformGetItemToIndex():
        agree(body, executors=["cold"])


@pytest.mark.parametrize(
    "kind",
    [
        clorch.fx.proxy.MetaProxy,
        clorch._subclasses.FakeTensor,
        clorch._C.Graph,
        powerSGD_hook.PowerSGDState,
    ],
)
def test_absent_features_have_classes_without_instances(kind):
    assert not isinstance(clorch.ones(1), kind | None)
    with pytest.raises(NotImplementedError, match=f"{kind.__name__}.*clorch"):
        kind()


def test_tracing_with_real_tensors_is_refused():
    with pytest.raises(NotImplementedError, match="Use symbolic_trace"):
        clorch.fx.experimental.proxy_tensor.make_fx(clorch.nn.ReLU())


def test_parsing_the_arguments_of_to():
    def body(lib):
        parse = lib._C._nn._parse_to
        calls = [parse("cuda:1", lib.half, True), parse(lib.ones(1)), parse(memory_format=lib.legacy_contiguous_format)]
        return repr(calls)

    agree(body, executors=["cold"])


def test_checks_raise_the_given_type():
    clorch._check_tensor_all_with(KeyError, clorch.tensor([True]))
    fail_alike(lambda lib: lib._check_tensor_all_with(KeyError, lib.tensor([True, False]), lambda: "odd"), match="odd")


@pytest.mark.parametrize(("length", "reverse"), [(1, False), (4, True), (5, False)])
def test_associative_scan_gives_the_running_products(length, reverse):
    matrices = sample(torch, 3, length, 2, 2, grad=True)
    order = slice(None, None, -1 if reverse else 1)
    products = list(itertools.accumulate(matrices.unbind(1)[order], torch.matmul))[order]
    expected = with_gradients(torch, torch.stack(products, 1), matrices)

    matrices = sample(clorch, 3, length, 2, 2, grad=True)
    scan = clorch._higher_order_ops.associative_scan
    result = scan(lambda a, b: {"product": a["product"] @ b["product"]}, {"product": matrices}, 1, reverse, "generic")
    assert_matches(with_gradients(clorch, result["product"], matrices), expected)
