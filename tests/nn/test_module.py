import copy
import functools
import pickle

import pytest
import torch

import clorch
from tests import oracle
from tests.oracle import fail_alike, sample

agree = functools.partial(oracle.agree, executors=["cold"])


def tree(lib):
    """A model with a shared child, a tied weight, empty slots and both kinds of buffer."""
    nn = lib.nn
    model = nn.Module()
    model.scale = nn.Parameter(lib.ones(2))
    model.body = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2, bias=False))
    model.body[2].weight = model.body[0].weight
    model.again = model.body[0]
    model.add_module("absent", None)
    model.register_buffer("steps", lib.tensor(3))
    model.scratch = nn.Buffer(lib.zeros(2), persistent=False)
    return model


def names(pairs):
    return [name for name, _ in pairs]


def test_parameter():
    def body(lib):
        class Scaled(lib.nn.Parameter):
            pass

        data = lib.ones(2)
        parameter, frozen = Scaled(data), lib.nn.Parameter(lib.arange(2), requires_grad=False)
        twin = copy.deepcopy(parameter)
        data.add_(1)
        types = [type(each).__name__ for each in (parameter, twin, parameter * 2, parameter.data, parameter.detach())]
        return parameter, twin, types, repr(frozen), lib.nn.Parameter(), isinstance(data, lib.nn.Buffer)

    agree(body)


def test_parameter_pickles_with_its_attributes():
    def body(lib):
        parameter = lib.nn.Parameter(lib.ones(2))
        plain = pickle.loads(pickle.dumps(parameter))
        parameter.decays = False
        marked = pickle.loads(pickle.dumps(parameter))
        return plain, type(plain).__name__, marked, marked.decays

    agree(body)


def test_traversal():
    def body(lib):
        model, visited = tree(lib), []
        listings = [model.named_parameters, model.named_buffers, model.named_modules]
        model.apply(lambda module: visited.append(type(module).__name__))
        return (
            [names(each(prefix=p, remove_duplicate=r)) for each in listings for p in ("", "a") for r in (True, False)],
            (names(model.named_children()), list(model.parameters(recurse=False)), list(model.buffers())),
            (visited, repr(model), {"scale", "body", "steps"} <= set(dir(model)), "0" in dir(model.body)),
            (model.get_parameter("body.1.bias"), model.get_buffer("steps"), model.get_submodule("") is model),
            sorted(vars(model)),
        )

    agree(body)


def test_assignment_moves_a_name_between_tables():
    def body(lib):
        model, nn = tree(lib), lib.nn
        model.plain = 1
        model.plain = nn.Parameter(lib.ones(1))
        model.scratch = lib.ones(3)
        model.steps = nn.ReLU()
        model.scale = None
        model.body = nn.Tanh()
        model.set_submodule("body.extra", nn.ReLU())
        del model.again
        tables = [list(table) for table in (model._parameters, model._buffers, model._modules)]
        return tables, model.plain, model.scratch, model.state_dict(), hasattr(model, "again"), repr(model)

    agree(body)


def test_modes_and_gradients():
    def body(lib):
        model = tree(lib).body
        modes = [module.training for module in model.eval()[:1].train().modules()], model[1].training
        model(sample(lib, 3, 2)).sum().backward()
        grad = model[0].bias.grad
        model.zero_grad(set_to_none=False)
        assert model[0].bias.grad is grad
        model.zero_grad()
        return modes, grad, [(p.grad, p.requires_grad) for p in model.requires_grad_(False).parameters()]

    agree(body)


@pytest.mark.parametrize(
    "convert",
    [
        lambda lib, model: model.double(),
        lambda lib, model: model.half().float().cpu(),
        lambda lib, model: model.bfloat16(),
        lambda lib, model: model.to("cpu", lib.float64, non_blocking=True),
        lambda lib, model: model.to(lib.ones(1).double()),
        lambda lib, model: model.type(lib.float64),
        lambda lib, model: model.to(memory_format=lib.channels_last),
    ],
)
def test_conversion_keeps_parameters_and_converts_their_gradients(convert):
    def body(lib):
        model = tree(lib)
        model.conv = lib.nn.Conv2d(2, 2, 2)
        weight = model.conv.weight
        grad = weight.grad = sample(lib, 2, 2, 2, 2)
        assert convert(lib, model) is model
        assert model.conv.weight is weight and weight.grad is grad and model.body[2].weight is model.again.weight
        return model.state_dict(keep_vars=True), grad

    agree(body, strides=True)


def test_a_model_built_on_meta_can_be_materialized():
    def body(lib):
        layer = lib.nn.Linear(2, 2).to("meta")
        assert layer.weight.is_meta
        layer.to_empty(device="cpu").reset_parameters()
        return layer(sample(lib, 2))

    agree(body)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_are_independent_and_keep_ties(duplicate):
    def body(lib):
        model = tree(lib)
        model.rnn = lib.nn.LSTM(2, 2)
        twin = duplicate(model)
        assert twin.again is twin.body[0] and twin.body[2].weight is twin.again.weight
        for tensor in model.state_dict().values():
            tensor.zero_()
        return twin.state_dict(keep_vars=True), twin.body(sample(lib, 3, 2)), twin.rnn(sample(lib, 3, 2))

    agree(body)


def test_module_takes_no_name_that_pytorch_leaves_to_subclasses():
    extra = set(dir(clorch.nn.Module())) - set(dir(torch.nn.Module()))
    assert [name for name in extra if "__" not in name] == []


def test_cooperative_initialization():
    class Named:
        def __init__(self, name):
            self.name = name

    class Model(clorch.nn.Module, Named):
        call_super_init = True

    assert Model(name="a").name == "a"


@pytest.mark.parametrize(
    "misuse",
    [
        lambda lib, model: model(1),
        lambda lib, model: type(model)(1),
        lambda lib, model: model.train("no"),
        lambda lib, model: model.to(lib.int64),
        lambda lib, model: model.to("meta").to("cpu"),
        lambda lib, model: setattr(model, "scale", lib.ones(2)),
        lambda lib, model: setattr(model, "body", 1),
        lambda lib, model: setattr(model, "steps", 1),
        lambda lib, model: model.register_buffer("scale", lib.ones(1)),
        lambda lib, model: model.register_buffer("a.b", lib.ones(1)),
        lambda lib, model: model.register_parameter("", None),
        lambda lib, model: model.register_parameter(1, None),
        lambda lib, model: model.add_module("train", lib.nn.ReLU()),
        lambda lib, model: model.add_module("f", len),
        lambda lib, model: model.set_submodule("", model),
        lambda lib, model: lib.nn.Parameter(lib.arange(2)),
    ],
)
def test_misuse(misuse):
    fail_alike(lambda lib: misuse(lib, tree(lib)))


@pytest.mark.parametrize(
    "lookup",
    [
        lambda lib, model: model.nothing,
        lambda lib, model: delattr(model, "nothing"),
        lambda lib, model: model.get_submodule("body.7"),
        lambda lib, model: model.get_submodule("scale"),
        lambda lib, model: model.get_parameter("steps"),
        lambda lib, model: model.get_buffer("scale"),
        lambda lib, model: model.set_submodule("new", lib.nn.ReLU(), strict=True),
        lambda lib, model: model.set_submodule("scale", lib.nn.ReLU()),
        lambda lib, model: setattr(object.__new__(type(model)), "early", model),
        lambda lib, model: setattr(object.__new__(type(model)), "early", model.scale),
    ],
)
def test_attribute_errors(lookup):
    def body(lib):
        model = tree(lib)
        with pytest.raises(AttributeError):
            lookup(lib, model)
        return model.state_dict()

    agree(body)


def test_a_subclass_may_register_buffers_without_persistent():
    def assign(lib, persistent):
        class Older(lib.nn.Module):
            def register_buffer(self, name, value):
                super().register_buffer(name, value)

        module = Older()
        module.total = lib.nn.Buffer(lib.ones(2), persistent=persistent)
        return module.state_dict()

    agree(lambda lib: assign(lib, True), executors=("cold",))
    fail_alike(lambda lib: assign(lib, False))


def test_complex_modules_come_with_a_warning():
    with pytest.warns(UserWarning, match="Complex modules"):
        clorch.nn.Linear(1, 1).to(clorch.complex64)
