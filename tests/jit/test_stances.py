"""`set_stance` and `compiler.disable` keep work out of `torch.compile` and `clorch.jit`."""

import copy

import pytest

import clorch
from clorch.compiler import disable, set_stance
from tests.jit.test_compile import programs_run
from tests.oracle import agree, fail_alike, sample

WEIGHT = clorch.ones((), requires_grad=True)


@pytest.fixture(autouse=True)
def nothing_seen_yet(compiles_repeats):
    clorch.compiler.reset()


def scaled(x):
    return (x * WEIGHT).sum()


def programs_for(function, sizes):
    return [programs_run(lambda size=size: function(clorch.ones(size)).item()) for size in sizes]


@pytest.mark.parametrize(
    ("stance", "expected"),
    [("default", [1, 1]), ("force_eager", [0, 0]), ("eager_on_recompile", [0, 0]), ("eager_then_compile", [0, 1])],
)
def test_a_stance_decides_what_is_compiled(stance, expected):
    compiled = clorch.compile(scaled)
    with set_stance(stance):
        assert programs_for(compiled, [2, 2]) == expected
    assert programs_for(compiled, [3]) == [1]


def test_known_inputs_stay_compiled_when_new_ones_are_not():
    compiled = clorch.compile(scaled)
    programs_for(compiled, [2])
    with set_stance("eager_on_recompile"):
        assert programs_for(compiled, [2, 3]) == [1, 0]


def test_set_stance_is_also_a_decorator_and_a_plain_call():
    compiled = clorch.compile(scaled)
    eager = set_stance("force_eager")(compiled)
    assert programs_for(compiled, [1]) + programs_for(eager, [2]) == [1, 0]
    set_stance("force_eager")
    try:
        assert programs_for(compiled, [3]) == [0]
    finally:
        set_stance("default")


@pytest.mark.parametrize("dynamic", [None, True, False])
def test_fail_on_recompile_raises_where_pytorch_does(dynamic):
    def body(lib):
        lib.compiler.reset()
        compiled, outcomes = lib.compile(lambda x: x * 2, backend="eager", dynamic=dynamic), []
        for x in (lib.ones(2), lib.ones(2), lib.ones(3), lib.ones(4), lib.ones(4).double()):
            try:
                with lib.compiler.set_stance("fail_on_recompile"):
                    outcomes.append(compiled(x))
            except RuntimeError as error:
                outcomes.append("fail_on_recompile" in str(error))
                compiled(x)
        return outcomes

    agree(body, executors=["auto"])


def test_a_marked_dimension_may_have_any_size():
    compiled, first = clorch.compile(scaled), clorch.ones(2, 2)
    clorch._dynamo.mark_dynamic(first, 0)
    compiled(first)
    with set_stance("fail_on_recompile"):
        assert compiled(clorch.ones(5, 2)).item() == 10
        with pytest.raises(RuntimeError, match="scaled"):
            compiled(clorch.ones(2, 5))


def test_bad_stances_are_refused():
    with pytest.raises(RuntimeError, match="force_eager"):
        set_stance("fastest")
    with pytest.raises(RuntimeError, match="Invalid backend"):
        set_stance(force_backend=scaled)
    fail_alike(lambda lib: lib.compiler.set_stance("force_eager", force_backend="eager"), "default stance")
    fail_alike(lambda lib: lib.compiler.disable(3), "int")


@pytest.mark.parametrize(
    ("middle", "programs"),
    [
        (clorch.sin, 1),
        (disable(clorch.sin), 2),
        (disable(recursive=False)(clorch.sin), 3),
        (lambda x: (clorch._dynamo.graph_break(), x)[1], 2),
    ],
)
def test_a_disabled_function_is_no_part_of_the_program(middle, programs):
    assert programs_for(clorch.compile(lambda x: middle(x * WEIGHT).sum()), [2]) == [programs]


def test_disabling_and_compiling_one_function():
    assert programs_for(clorch.compile(disable(scaled)), [2]) == [0]
    assert programs_for(disable(clorch.compile(scaled)), [3]) == [0]


def test_outside_compiled_calls_a_disabled_function_cuts_nothing():
    clorch.explain(reset=True)
    disable(scaled)(clorch.ones(2) * WEIGHT).exp().item()
    assert [site.cuts for site in clorch.explain().sites] == [1]


def test_a_disabled_module_is_as_pytorchs():
    def body(lib):
        model = lib.compiler.disable(lib.nn.Linear(3, 2))
        return model(sample(lib, 3)), model.state_dict(), lib.compiler.list_backends()[:2]

    agree(body, executors=["auto"])
    twin = copy.deepcopy(disable(clorch.nn.Linear(2, 1)))
    assert programs_for(twin, [2]) == [0]


def test_a_captured_function_keeps_running_what_is_disabled():
    seen = []
    note = disable(lambda x: seen.append(x.item()))
    step = clorch.jit(lambda x: note(2 * x))
    with pytest.warns(UserWarning, match=r"compiler\.disable") as warned:
        for number in range(40):
            step(clorch.tensor(float(number)))
    assert (seen, warned[0].filename) == (list(range(0, 80, 2)), __file__)


def test_force_eager_runs_a_captured_functions_python():
    calls = []
    step = clorch.jit(lambda x: calls.append(1))
    for stance in ["default"] * 5 + ["force_eager"] * 2:
        with set_stance(stance):
            step(clorch.ones(()))
    assert len(calls) == 5
