"""A traced module is a module: it trains, compiles, and is copied and saved."""

import copy
import inspect
import io
import pickle
import traceback
from pathlib import Path

import pytest

import clorch
from clorch import fx, nn
from tests.fx.models import described, network
from tests.oracle import agree, assert_matches, sample


def test_training():
    def body(lib):
        traced, x = lib.fx.symbolic_trace(network(lib)), sample(lib, 5, 4)
        optimizer = lib.optim.SGD(traced.parameters(), 0.01)
        for _ in range(2):
            optimizer.zero_grad()
            traced(x).square().mean().backward()
            optimizer.step()
        return traced.state_dict()

    agree(body)


@pytest.mark.parametrize("compiled", [clorch.jit, clorch.compile, clorch.jit.script])
def test_compiling(compiled):
    model = network(clorch).eval()
    function = compiled(fx.symbolic_trace(model))
    with clorch.no_grad():
        for seed in range(3):
            x = sample(clorch, 3, 4, seed=seed)
            clorch.testing.assert_close(function(x), model(x))


def test_a_compiled_module_follows_recompile():
    traced = fx.symbolic_trace(lambda x: x.neg())
    function = clorch.jit(traced)
    assert [function(clorch.ones(())).item() for _ in range(3)] == [-1] * 3
    traced.graph.find_nodes(op="call_method")[0].target = "abs"
    traced.recompile()
    assert function(clorch.ones(())).item() == 1


def through_torch_save(module):
    clorch.save(module, file := io.BytesIO())
    return clorch.load(io.BytesIO(file.getvalue()), weights_only=False)


COPIES = [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module)), through_torch_save]


@pytest.mark.parametrize("copied", COPIES)
def test_a_copy_is_the_same_and_apart(copied):
    traced, x = fx.symbolic_trace(network(clorch).eval()), sample(clorch, 3, 4)
    traced.kept = traced.graph.output_node()
    other, expected = copied(traced), traced(x).tolist()
    assert (other.code, repr(other), described(other.graph)) == (traced.code, repr(traced), described(traced.graph))
    assert other(x).tolist() == expected and other.graph.owning_module is other
    other.kept.args = (None,)
    other.recompile()
    other.HeadLayer.weight.data.zero_()
    assert other(x) is None and traced(x).tolist() == expected


def test_a_shallow_copy_shares_only_the_layers():
    traced = fx.symbolic_trace(nn.Sequential(nn.ReLU()))
    other = copy.copy(traced)
    other.extra = nn.Tanh()
    assert getattr(other, "0") is getattr(traced, "0") and not hasattr(traced, "extra")


@pytest.mark.parametrize("copied", COPIES)
def test_a_long_graph_of_aten_overloads(copied):
    graph, aten = fx.Graph(), clorch.ops.aten
    last = graph.placeholder("x")
    for _ in range(400):
        last = graph.call_function(aten.add.Tensor, (last, 1), {"alpha": 2})
    graph.output(graph.call_function(aten._to_copy.default, (last,), {"dtype": clorch.int32, "layout": clorch.strided}))
    module = copied(fx.GraphModule({}, graph))
    assert "torch.ops.aten.add.Tensor(x, 1, alpha = 2)" in module.code
    assert repr(module(clorch.zeros(1))) == "tensor([800], dtype=torch.int32)"


def test_a_file_in_the_first_format_loads():
    """It holds `symbolic_trace(network(clorch).eval())`, made after `manual_seed(0)`."""
    loaded = clorch.load(Path(__file__).with_name("traced_format_1.pt"), weights_only=False)

    def body(lib):
        return (loaded if lib is clorch else network(lib).eval())(sample(lib, 3, 4))

    agree(body, executors=("cold",))


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fx._saving, "VERSION", 2)
        saved = pickle.dumps(fx.symbolic_trace(lambda x: x))
    with pytest.raises(pickle.UnpicklingError, match="format 2"):
        pickle.loads(saved)


def test_generated_code_is_visible():
    traced = fx.symbolic_trace(lambda x: x.view(5))
    assert inspect.getsource(traced.forward) == traced.code
    with pytest.raises(RuntimeError) as caught:
        traced(clorch.ones(2))
    assert "view = x.view(5)" in "".join(traceback.format_exception(caught.value))
    fx.passes.shape_prop.ShapeProp(traced).propagate(clorch.ones(5))
    assert "view: 'torch.float32[5]' = x.view(5)" in traced.print_readable(print_output=False)


ODD_NAMES = ['a"b', "a'b", "a b", "0", "class", "a\nb", "a\\", "ﬁ", "größe", '");raise SystemExit#', "self", "{0}"]


@pytest.mark.parametrize("name", ODD_NAMES)
def test_names_are_escaped(name):
    class Keywords(nn.Module):
        def forward(module, /, **keywords):
            return keywords

    root, graph = nn.Module(), fx.Graph()
    root.add_module(name, Keywords())
    getattr(root, name).register_buffer(name, clorch.ones(1))
    x, buffer = graph.placeholder(name, name, name), graph.get_attr(f"{name}.{name}")
    called = graph.call_module(name, (), {f"{name}_" if name == "self" else name: buffer})
    graph.output({name: [x, called, name]}, name)
    [(key, (default, keywords, constant))] = fx.GraphModule(root, graph, name)().items()
    assert key == default == constant == name
    assert [(key.rstrip("_"), value.item()) for key, value in keywords.items()] == [(name, 1)]


def test_parameters_do_not_hide_what_the_code_needs():
    def function(torch, getattr, slice, input, input_1):
        return clorch.neg(torch)[1:] + getattr.sum() + slice + (-2) ** input + input_1

    inputs = clorch.ones(3), clorch.ones(2), 1, 2, 30
    assert_matches(fx.symbolic_trace(function)(*inputs).tolist(), function(*inputs).tolist())


def test_a_name_that_graph_modules_need_is_refused():
    model = nn.Sequential()
    model.graph = nn.ReLU()
    with pytest.raises(ValueError, match="'graph' must be renamed"):
        fx.symbolic_trace(model)
