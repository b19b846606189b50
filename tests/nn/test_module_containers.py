import operator
from collections import OrderedDict

import pytest

from tests.nn.test_module import agree
from tests.oracle import fail_alike, sample


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
def test_sequences_of_modules(kind):
    def body(lib):
        nn = lib.nn

        def make(*sizes):
            layers = [nn.Sequential(nn.Linear(size, 1)) for size in sizes]
            return nn.Sequential(*layers) if kind == "Sequential" else nn.ModuleList(layers)

        layers = make(1, 2, 2, 3)
        seen = [repr(layers), repr(layers[1:3]), repr(layers[-1]), repr(layers + make(4)), repr(make())]
        layers.append(nn.ReLU()).extend(make(5, 6))
        layers.insert(1, nn.Tanh())
        layers[-2] = nn.GELU()
        layers += make(7)
        del layers[0], layers[2:4]
        return seen, repr(layers.pop(1)), repr(layers), len(layers), layers.state_dict()

    agree(body)


def test_sequential():
    def body(lib):
        nn = lib.nn
        model = nn.Sequential(OrderedDict(first=nn.Linear(2, 2), second=nn.Tanh()))
        repeated = 2 * model
        repeated *= 2
        return repr(model[1:]), model.first is model[0], repr(repeated), repeated(sample(lib, 2))

    agree(body)


def test_module_dict():
    def body(lib):
        nn = lib.nn
        layers = nn.ModuleDict({"b": nn.ReLU(), "a": nn.Linear(1, 1)})
        layers.update([("d", nn.Tanh())])
        layers.update(nn.ModuleDict({"c": nn.GELU()}))
        layers["b"] = nn.SiLU()
        del layers["d"]
        seen = repr(layers), list(layers), repr(layers.pop("c")), "a" in layers, len(layers), layers.state_dict()
        layers.clear()
        return seen, list(layers.items())

    agree(body)


def test_parameter_list():
    def body(lib):
        values = lib.nn.ParameterList([lib.ones(2, 3), "text"])
        values.append(lib.nn.Parameter(lib.zeros(1)))
        values += [lib.ones(()).double()]
        values[0] = lib.ones(4)
        return repr(values), list(values), values[-1], list(values[1:3]), values.state_dict()

    agree(body)


def test_parameter_dict():
    def body(lib):
        values = lib.nn.ParameterDict({"b": lib.ones(2), "a": 3})
        values.update(OrderedDict(z=lib.ones(1, 2).double(), y=lib.zeros(1)))
        values |= values.fromkeys(["k"])
        merged = values | lib.nn.ParameterDict([("b", lib.zeros(3))])
        looked_up = values.get("q", 1), values.setdefault("q", lib.ones(1)), "a" in values, list(reversed(values))
        removed = values.pop("z"), values.popitem(), values.state_dict()
        values.clear()
        return repr(merged), dict(merged.items()), looked_up, removed, len(values), values.state_dict()

    agree(body)


@pytest.mark.parametrize(
    "body",
    [
        lambda nn: nn.Sequential([nn.ReLU()]),
        lambda nn: nn.Sequential(nn.ReLU())[1],
        lambda nn: nn.Sequential(nn.ReLU())["0"],
        lambda nn: nn.Sequential().insert(1, nn.ReLU()),
        lambda nn: nn.Sequential().insert(0, 1),
        lambda nn: nn.Sequential() + nn.ReLU(),
        lambda nn: nn.Sequential() * 0,
        lambda nn: nn.Sequential() * 1.5,
        lambda nn: nn.ModuleList(nn.ReLU()),
        lambda nn: nn.ModuleList()[0],
        lambda nn: nn.ModuleList()(1),
        lambda nn: operator.setitem(nn.ModuleList([nn.ReLU()]), 0, 1),
        lambda nn: nn.ModuleDict()["a"],
        lambda nn: nn.ModuleDict([nn.ReLU()]),
        lambda nn: nn.ModuleDict([("a", nn.ReLU(), 1)]),
        lambda nn: nn.ModuleDict({"keys": nn.ReLU()}),
        lambda nn: nn.ParameterList(nn.Parameter()),
        lambda nn: nn.ParameterList()[0],
        lambda nn: nn.ParameterList()(),
        lambda nn: nn.ParameterDict()[0],
        lambda nn: nn.ParameterDict().popitem(),
    ],
)
def test_misuse(body):
    fail_alike(lambda lib: body(lib.nn))
