import pickle

import pytest

import clorch
from stubs import aten as table
from tests.dispatching.examples import module, network
from tests.oracle import agree, fail_alike, sample, with_gradients


def test_the_table_is_that_of_the_oracle():
    assert table.TABLE.read_text("utf-8") == table.text()


def test_calls_by_name_and_by_overload():
    def body(lib):
        aten, x, out = lib.ops.aten, sample(lib, 2, 3, grad=True), lib.empty(0)
        results = [
            aten.add(x, 2, alpha=3),
            aten.add.Scalar(x, 2, 3),
            aten.sum.dim_IntList(x, [1], True),
            aten.mse_loss(x, x * 2, 0),
            aten.split.Tensor(x, 2, 1)[1],
            aten.max.dim(x, 0)[0],
            aten._to_copy(x, dtype=lib.float64),
            aten.gelu_(x * 1, approximate="tanh"),
            aten.threshold_backward(x, x, 0),
            aten.upsample_nearest1d.vec(x[None], None, [2.0]),
            aten.index.Tensor(x, [None, lib.tensor([2, 0])]),
        ]
        aten.mul.out(x.detach(), x.detach(), out=out)
        return [with_gradients(lib, result, x) for result in results], out, aten.sym_size(x, 1)

    agree(body)


def test_what_an_operator_tells_of_itself():
    def body(lib):
        found = []
        for op in (lib.ops.aten.add_.Tensor, lib.ops.aten.split.Tensor, lib.ops.aten.avg_pool2d.default):
            arguments = [
                (each.name, str(each.type), each.default_value, each.kwarg_only) for each in op._schema.arguments
            ]
            names = [str(op), repr(op), op.name(), op.__name__, op.__module__, repr(op.overloadpacket), str(op._schema)]
            found.append((arguments, names, op.is_view, op._schema.is_mutable, sorted(tag.name for tag in op.tags)))
        return found

    agree(body, executors=["cold"])
    assert pickle.loads(pickle.dumps(clorch.ops.aten.add.Tensor)) is clorch.ops.aten.add.Tensor


@pytest.mark.parametrize(
    "mistake",
    [
        lambda lib: lib.ops.aten.add.Tensor(lib.ones(2)),
        lambda lib: lib.ops.aten.sum(lib.ones(2), "a"),
        lambda lib: lib.ops.aten.cudnn_is_acceptable(1, 2),
    ],
)
def test_mistakes(mistake):
    fail_alike(mistake)


def test_an_operator_that_clorch_lacks_says_so():
    with pytest.raises(NotImplementedError, match=r"does not provide aten\._nnpack_available"):
        clorch.ops.aten._nnpack_available()


def test_flops_by_module_in_both_passes():
    def body(lib):
        grouped = lib.nn.ConvTranspose2d(2, 2, 1, groups=2), lib.nn.Conv2d(2, 2, 1, groups=2)
        model, x = lib.nn.Sequential(*grouped, network(lib)), sample(lib, 2, 2, 4, 4, grad=True)
        with module(lib, "utils.flop_counter").FlopCounterMode(display=False) as counter:
            (model(x).sum() + lib.einsum("abcd,aecd->be", x, x).sum()).backward()
        counts = counter.get_flop_counts().items()
        return counter.get_total_flops(), sorted(
            (name, sorted(zip(map(str, each), each.values(), strict=True))) for name, each in counts
        )

    agree(body, executors=["cold"])


def test_flops_of_a_backward_pass_alone():
    def body(lib):
        model = lib.nn.Sequential(lib.nn.Conv1d(2, 3, 2), lib.nn.Linear(4, 5))
        output = model(sample(lib, 2, 2, 5))
        loss = (output @ output.mT).sum()
        with module(lib, "utils.flop_counter").FlopCounterMode(display=False) as counter:
            loss.backward()
        return counter.get_total_flops()

    agree(body, executors=["cold"])


def test_the_table_of_flops(capsys):
    with module(clorch, "utils.flop_counter").FlopCounterMode():
        clorch.nn.Sequential(clorch.nn.Linear(400, 80))(clorch.ones(30, 400))
    assert capsys.readouterr().out.splitlines() == [
        "Module               FLOP    % Total",
        "--------------  ---------  ---------",
        "Sequential      1920.000K    100.00%",
        " - aten.addmm   1920.000K    100.00%",
        " Sequential.0   1920.000K    100.00%",
        "  - aten.addmm  1920.000K    100.00%",
    ]
