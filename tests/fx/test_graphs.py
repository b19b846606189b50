"""Editing, printing, interpreting and rewriting a graph."""

import operator

import pytest
import torch.fx.passes.shape_prop  # noqa: F401

import clorch
from tests.fx.models import described, network
from tests.oracle import agree, fail_alike, sample


def alike(body):
    agree(body, executors=("cold",))


def chain(lib):
    graph = lib.fx.Graph()
    x = graph.placeholder("x")
    negated = graph.call_function(lib.neg, (x,))
    return graph, x, negated, graph.output(graph.call_method("exp", (negated,)))


def test_edits():
    def body(lib):
        graph, x, negated, output = chain(lib)
        with graph.inserting_after(negated):
            doubled = graph.call_function(operator.mul, (negated, 2))
            graph.call_function(lib.cos, (x,))
        changed = negated.replace_all_uses_with(doubled, lambda user: user is not doubled)
        with graph.inserting_before(output):
            total = (lib.fx.Proxy(output.args[0]) + lib.fx.Proxy(x).sin()).node
            graph.call_function(lib.rand, (1,))
        output.update_arg(0, total)
        before, module = described(graph), lib.fx.GraphModule({}, graph)
        erased = graph.eliminate_dead_code(), graph.eliminate_dead_code()
        module.recompile()
        order = [str(node) for node in sorted(set(graph.nodes))]
        return before, str(changed), erased, order, str(graph), module.code.strip(), module(sample(lib, 3))

    alike(body)


def test_names():
    def body(lib):
        graph = lib.fx.Graph()
        names = ["a", "a", "a_1", "a_7", "a", "a_7", "sum", "sum", "1x", "a b.c", "class", "", "torch", "b_2", "b", "b"]
        return [graph.create_node("placeholder", "x", name=name).name for name in names]

    alike(body)


def test_copying_between_graphs():
    def body(lib):
        inner, x, negated, _ = chain(lib)
        graph = lib.fx.Graph()
        first = graph.graph_copy(inner, {x: graph.placeholder("y")})
        graph.output(graph.graph_copy(inner, {x: graph.node_copy(negated, lambda _: first)}))
        return described(graph), lib.fx.GraphModule({}, graph)(sample(lib, 2))

    alike(body)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda lib, graph, x, negated: graph.erase_node(x),
        lambda lib, graph, x, negated: (x.prepend(negated), graph.lint()),
        lambda lib, graph, x, negated: (graph.call_function(lib.neg, (chain(lib)[1],)), graph.lint()),
        lambda lib, graph, x, negated: (setattr(negated, "name", "x"), graph.lint()),
        lambda lib, graph, x, negated: graph.call_function("neg", (x,)),
        lambda lib, graph, x, negated: graph.call_function(lib.neg, [x]),
        lambda lib, graph, x, negated: negated.kwargs.update(out=x),
        lambda lib, graph, x, negated: (graph.get_attr("absent"), lib.fx.GraphModule({}, graph)),
        lambda lib, graph, x, negated: lib.fx.Interpreter(lib.fx.GraphModule({}, graph)).run(),
    ],
)
def test_mistakes(mistake):
    fail_alike(lambda lib: mistake(lib, *chain(lib)[:3]))


def test_the_table(capsys):
    chain(clorch)[0].print_tabular()
    assert capsys.readouterr().out.splitlines()[3].split() == ["call_function", "neg", "torch.neg", "(x,)", "{}"]


def test_a_calling_convention_and_a_body_transformer():
    def body(lib):
        class FromList(lib.fx.CodeGen):
            def gen_fn_def(self, free_vars, maybe_return_annotation, **options):
                return f"def forward(self, items):\n    [{', '.join(free_vars)}] = items"

            def process_inputs(self, items):
                return items

        graph = chain(lib)[0]
        graph.set_codegen(FromList())
        with graph.on_generate_code(lambda _: lambda lines: ["x = x + 1\n", *lines]):
            module = lib.fx.GraphModule({}, graph)
        return module([lib.ones(1)]), lib.fx.Interpreter(module).run([lib.ones(1)])

    alike(body)


def test_submodules():
    def body(lib):
        traced = lib.fx.symbolic_trace(network(lib))
        done = [traced.add_submodule(path, lib.nn.Tanh()) for path in ("a.b.c", "table.c", "blocks.0.spare")]
        done += [traced.delete_submodule(path) for path in ("a.b.c", "a.x", "table")]
        traced.delete_all_unused_submodules()
        return done, [name for name, _ in traced.named_modules()]

    alike(body)


def test_interpreters_and_transformers():
    def body(lib):
        def call_function(self, target, args, kwargs):
            is_gelu = target is lib.nn.functional.gelu
            return lib.tanh(args[0]).neg() if is_gelu else type(self).__base__.call_function(self, target, args, kwargs)

        traced, x = lib.fx.symbolic_trace(network(lib).eval()), sample(lib, 3, 4)
        interpreter = type("Swap", (lib.fx.Interpreter,), {"call_function": call_function})(traced)
        swapped = type("Swap", (lib.fx.Transformer,), {"call_function": call_function})(traced).transform()
        scopes = [list(node.meta.get("nn_module_stack", ())) for node in swapped.graph.nodes if node.name == "add"]
        return interpreter.run(x), list(map(str, interpreter.env)), described(swapped.graph), swapped(x), scopes[0]

    alike(body)


def test_shape_propagation():
    def body(lib):
        traced = lib.fx.symbolic_trace(lambda x: x.contiguous(memory_format=lib.channels_last).chunk(x.size(0))[0].mT)
        lib.fx.passes.shape_prop.ShapeProp(traced).propagate(sample(lib, 2, 3, 2, 2, grad=True))
        return [(node.meta["type"].__name__, repr(node.meta.get("tensor_meta"))) for node in traced.graph.nodes]

    alike(body)


@pytest.mark.parametrize(
    ("function", "pattern", "replacement"),
    [
        (lambda x: (x.neg() + 1).neg() + 1, lambda a: a.neg() + 1, lambda a: a.cos()),
        (lambda x: x.neg().neg().neg(), lambda a: a.neg().neg(), lambda a: a * 3),
        (lambda x: ((y := x.neg()).exp(), y), lambda a: a.neg().exp(), lambda a: a.cos()),
        (lambda x: (x + 2) * (x + 1), lambda a: a + 1, lambda a: a - 1),
        (lambda x: (x + 2).exp(), lambda a, b: a + b, lambda a, b: a * b),
        (lambda x: x.sin() * x.cos(), lambda a: (a.sin(), a.cos()), lambda a: (a + 1, a.tanh())),
    ],
)
def test_replacing_a_pattern(function, pattern, replacement):
    def body(lib):
        traced = lib.fx.symbolic_trace(function)
        matches = lib.fx.replace_pattern(traced, pattern, replacement)
        traced.graph.lint()
        return len(matches), described(traced.graph), traced(sample(lib, 3))

    alike(body)


def test_an_overload_matches_however_its_arguments_are_passed():
    def body(lib):
        total = lib.ops.aten.sum.dim_IntList
        traced = lib.fx.symbolic_trace(lambda x: total(x, dim=[0]))
        return len(lib.fx.replace_pattern(traced, lambda x: total(x, [0], False), lambda x: -x)), traced(lib.ones(2))

    alike(body)


def test_a_replacement_keeps_its_own_constant():
    traced = clorch.fx.symbolic_trace(lambda x: x.neg() + clorch.tensor(10.0))
    clorch.fx.replace_pattern(traced, lambda x: x.neg(), lambda x: x * clorch.tensor(3.0))
    assert traced(clorch.ones(())).item() == 13
