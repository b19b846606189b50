"""LSTM and GRU cells and layers."""

import pytest

import clorch
from tests.loops.trials import check, check_specials, seeds

KINDS = pytest.mark.parametrize("kind", ["lstm", "gru"])


def weights(t, kind, features, width, has_bias):
    rows = width * (4 if kind == "lstm" else 3)
    shapes = [(rows, features), (rows, width)] + [(rows,)] * 2 * has_bias
    return [t.tensor(*shape, scale=shape[-1] ** -0.5) for shape in shapes]


def states(t, kind, *shape):
    return [t.tensor(*shape), t.tensor(*shape)] if kind == "lstm" else t.tensor(*shape)


def some_of(t, results):
    """The others then have no gradient."""
    return [each for each in results if t.chance(0.7)] or results[-1:]


@KINDS
@seeds(3)
def test_cell(seed, kind):
    def program(t):
        t.uses(kind, f"{kind}_gradient")
        batch, features, width = t.size(40, 130), t.size(20), t.size(16, 70)
        parameters = weights(t, kind, features, width, t.chance())
        result = getattr(t.lib, f"{kind}_cell")(t.tensor(batch, features), states(t, kind, batch, width), *parameters)
        return some_of(t, result) if kind == "lstm" else result

    check(program, seed)


@KINDS
@seeds(3)
def test_layers(seed, kind):
    def program(t):
        t.uses(kind, f"{kind}_gradient")
        steps, batch, features, width = t.size(), t.size(40), t.size(20), t.size(16, 70)
        layers, directions, has_bias, batch_first = t.randint(1, 2), t.randint(1, 2), t.chance(), t.chance()
        parameters = []
        for size in [features] * directions + [width * directions] * directions * (layers - 1):
            parameters += weights(t, kind, size, width, has_bias)
        x = t.tensor(*(batch, steps) if batch_first else (steps, batch), features)
        first = states(t, kind, layers * directions, batch, width)
        options = (has_bias, layers, 0.0, True, directions == 2, batch_first)
        return some_of(t, getattr(t.lib, kind)(x, first, parameters, *options))

    check(program, seed)


@KINDS
def test_saturated_gates(kind):
    def program(t):
        x = t.normal(9, 1, scale=1e6, grad=True)
        return getattr(t.lib, f"{kind}_cell")(x, states(t, kind, 9, 21), *weights(t, kind, 1, 21, True))

    check_specials(program)


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_a_bias_that_broadcasts(name):
    layer, x = getattr(clorch.nn, name)(3, 40), clorch.randn(4, 2, 3)
    with clorch.executor("cold"):
        layer.bias_hh_l0.data.fill_(0.5)
        expected = layer(x)[0]
        layer.bias_hh_l0 = clorch.nn.Parameter(clorch.tensor([0.5]))
        clorch.testing.assert_close(layer(x)[0], expected)
