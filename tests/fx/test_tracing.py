"""A trace gives PyTorch's nodes and PyTorch's numbers."""

import copy
import math
import threading

import pytest

import clorch
from tests.fx import models
from tests.fx.models import Pair, described, network
from tests.oracle import agree, fail_alike, sample


def traces_alike(make, *shapes, **options):
    def body(lib):
        traced = lib.fx.symbolic_trace(make(lib), **options)
        return described(traced.graph), traced(*(sample(lib, *shape) for shape in shapes))

    agree(body, executors=("cold",))


def test_a_network_has_pytorchs_nodes_scopes_and_state():
    def body(lib):
        traced = lib.fx.symbolic_trace(network(lib))
        scopes = [list(node.meta.get("nn_module_stack", ())) for node in traced.graph.nodes]
        return described(traced.graph), scopes, traced.state_dict(), repr(traced), traced(sample(lib, 3, 4))

    agree(body, executors=("cold",))


def test_operators():
    def make(lib):
        def operators(x, y):
            x += 1
            flags = ~(x > y) & (x <= 1) | (x != y) ^ (True & (x == y))
            return -x, +x, abs(x), 2 - x, 2 / x, x // 2, 3 % x, 2**x, x @ y.T, x[1:, None, ..., ::2], flags

        return operators

    traces_alike(make, (2, 3), (2, 3))


def test_a_real_tensors_methods_differ_from_functions_of_it():
    def make(lib):
        t = lib.arange(1.0, 4)

        def calls(x):
            operators = t + x, t * x, t / x, t // x, t % x, t**x, t @ x, t > x, t == x, t[x.argmax()]
            return operators, t.add(x), lib.add(t, x), t.multiply(x), t.view_as(x), lib.where(x > 0, t, x)

        return calls

    traces_alike(make, (3,))


def test_functions_get_pytorchs_names_and_keywords():
    def make(lib):
        F = lib.nn.functional

        def calls(x):
            layers = F.relu(x), F.softmax(x, 1), F.pad(x, (1, 1)), F.max_pool2d(x, 2, return_indices=True), F.gelu(x)
            renamed = F.sigmoid(x), lib.sigmoid(x), F.logsigmoid(x), F.threshold(x, 0.1, 2), lib.concat([x, x])
            spaces = lib.linalg.norm(x), lib.fft.fft(x), lib.special.expit(x), lib.relu(x), F.l1_loss(x, x)
            others = lib.split(x, 1), lib.einsum("abc,abc", [x, x]), lib.zeros((x.size(0), 2), dtype=lib.int8)
            return layers, renamed, spaces, others, lib.sym_max(x.size(1), 1), lib.ops.aten.add.Tensor(x, x)

        return calls

    traces_alike(make, (1, 2, 2))


def test_the_path_of_each_target_gives_that_target():
    F = clorch.nn.functional
    traced = clorch.fx.symbolic_trace(lambda x: (F.relu(x), clorch.relu(x), clorch.linalg.norm(x), clorch.norm(x)))
    targets = [node.target for node in traced.graph.find_nodes(op="call_function")]
    assert targets == [F.relu, clorch.relu, clorch.linalg.norm, clorch.norm]
    assert "torch.nn.functional.relu(x, inplace = False)" in traced.code


def test_containers_and_constants():
    def make(lib):
        return lambda x: {"pair": Pair(x, [x.to("cpu", lib.float64)]), "masked": x.masked_fill(x > 0, -math.inf) * 1j}

    traces_alike(make, (3,))


def test_a_wrapped_function_stays_whole_in_a_second_trace():
    def body(lib):
        once = lib.fx.symbolic_trace(lambda x: models.halved_if_large(x) + 1)
        twice = lib.fx.symbolic_trace(lib.fx.Transformer(once).transform() if lib is clorch else once)
        return described(twice.graph), twice(lib.ones(3)), twice(lib.zeros(3))

    original = models.halved_if_large
    agree(body, executors=("cold",))
    assert models.halved_if_large is original and "len" not in vars(models)
    fail_alike(lambda lib: lib.fx.wrap("len"), "top level")


def test_concrete_arguments_are_checked():
    def choose(x, flag, extra=None):
        return x * 2 if flag and extra is None else x

    def body(lib):
        traced = lib.fx.symbolic_trace(choose, {"flag": True, "extra": None})
        for wrong in ((False,), (True, 1)):
            with pytest.raises(AssertionError, match="specialized"):
                traced(lib.ones(2), *wrong)
        return described(traced.graph), traced(lib.ones(2), True)

    agree(body, executors=("cold",))


def test_a_container_of_placeholders():
    def total(x, parts):
        return {"sum": x + sum(parts.values())}

    def body(lib):
        traced = lib.fx.symbolic_trace(total, {"parts": {"a": lib.fx.PH, "b": 2}})
        inputs = lib.ones(2), {"a": lib.ones(2), "b": 2}
        again = lib.fx.symbolic_trace(traced)
        return described(traced.graph), traced(*inputs), lib.fx.Interpreter(traced).run(*inputs), again(*inputs)

    agree(body, executors=("cold",))


def test_every_kind_of_parameter_keeps_its_meaning():
    def function(x, y=1, *rest, scale, shift=3, **options):
        return (x + y + rest[0]) * scale + shift + options["last"]

    traced = clorch.fx.symbolic_trace(function)
    assert traced(1, 2, 3, scale=10, last=100) == function(1, 2, 3, scale=10, last=100)
    assert clorch.fx.symbolic_trace(lambda x=1, *, y: x - y)(y=5) == -4


@pytest.mark.parametrize("function", [lambda x: 1 if x.sum() > 0 else 0, lambda x: list(iter(x)), lambda x: max(*x)])
def test_control_flow_names_the_users_line(function):
    with pytest.raises(clorch.fx.proxy.TraceError, match=f'test_tracing.py", line {function.__code__.co_firstlineno}'):
        clorch.fx.symbolic_trace(function)
    assert "__call__" not in vars(clorch.nn.Module) and not clorch.fx._symbolic_trace.is_fx_tracing()


@pytest.mark.parametrize(
    "function",
    [
        lambda lib, x: len(x),
        lambda lib, x: int(x),
        lambda lib, x: x + object(),
        lambda lib, x: {x: 1},
    ],
)
def test_what_cannot_be_traced(function):
    fail_alike(lambda lib: lib.fx.symbolic_trace(lambda x: function(lib, x)))


@pytest.mark.parametrize("function", [clorch.nn.ReLU(), clorch.nn.Parameter(clorch.ones(1)).add])
def test_layers_and_parameters_must_belong_to_the_root(function):
    with pytest.raises(NameError, match="module being traced"):
        clorch.fx.symbolic_trace(lambda x: function(x))


def test_a_tracers_override_points():
    def body(lib):
        class Custom(lib.fx.Tracer):
            proxy_buffer_attributes = record_stack_traces = True

            def is_leaf_module(self, m, module_qualified_name):
                return module_qualified_name == "blocks.1" or isinstance(m, lib.nn.BatchNorm1d | lib.nn.ReLU)

            def to_bool(self, obj):
                return True

        graph = Custom().trace(network(lib))
        assert "x + self.layers(x)" in next(node for node in graph.nodes if node.name == "add").stack_trace
        return described(graph), described(Custom().trace(lambda x: x if x else -x))

    agree(body, executors=("cold",))


def test_asserts_and_parameter_shapes_on_request():
    source = "def forward(self, x):\n assert x.ndim == 1\n return x if self.weight.shape[0] == 2 else -x"
    exec(source, names := {})  # pytest would rewrite the assert.
    model, tracer = type("Model", (clorch.nn.Linear,), {"forward": names["forward"]})(1, 3), clorch.fx.Tracer()
    tracer.trace_asserts = tracer.param_shapes_constant = True
    traced = clorch.fx.GraphModule(model, tracer.trace(model))
    assert traced(clorch.ones(1)).item() == -1
    with pytest.raises(AssertionError):
        traced(clorch.ones(1, 1))


@pytest.mark.parametrize("wrapped", [clorch.jit.script, clorch.compile])
def test_a_scripted_or_compiled_layer_stays_whole(wrapped):
    model = clorch.nn.Sequential(wrapped(clorch.nn.Sequential(clorch.nn.ReLU())))
    assert clorch.fx.symbolic_trace(model)(-clorch.ones(())).item() == 0


def test_writes_are_refused_on_request():
    def body(lib):
        tracer = copy.deepcopy(lib.fx.Tracer())
        tracer.check_mutable_operations = True
        tracer.trace(lambda x: lib.sigmoid(x, out=x))

    fail_alike(body, "mutable")


def test_another_thread_runs_the_model_during_a_trace():
    layer, seen = clorch.nn.Linear(1, 1), []

    class Waiting(clorch.nn.Sequential):
        def forward(self, x):
            (thread := threading.Thread(target=lambda: seen.append(layer(clorch.ones(1))))).start()
            thread.join()
            return layer(x)

    assert len(clorch.fx.symbolic_trace(Waiting(layer)).graph.nodes) == 3
    assert isinstance(seen[0], clorch.Tensor)
