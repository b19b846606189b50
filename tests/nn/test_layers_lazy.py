import copy
import pickle

import pytest

import clorch
from tests.oracle import agree, fail_alike, sample


def lazy_model(lib):
    nn = lib.nn
    return nn.Sequential(nn.LazyConv1d(3, 2), nn.LazyBatchNorm1d(), nn.Flatten(), nn.LazyLinear(2))


def described(model):
    return repr(model), {key: (type(value).__name__, value.dtype) for key, value in model.state_dict().items()}


def test_an_optimizer_made_before_the_first_call_trains_the_model():
    def body(lib):
        model = lazy_model(lib).double()
        model[0].bias.requires_grad = False
        optimizer = lib.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        before = described(model), repr(model[1].running_mean), model[0].has_uninitialized_params()
        for seed in range(2):
            optimizer.zero_grad()
            model(sample(lib, 4, 2, 5, dtype="float64", seed=seed)).square().mean().backward()
            optimizer.step()
        return before, described(model), model.state_dict(), [len(layer._forward_pre_hooks) for layer in model]

    agree(body)


def test_loading_materializes():
    def body(lib):
        source, model, x = lazy_model(lib), lazy_model(lib), sample(lib, 4, 2, 5)
        both_lazy = model.load_state_dict(source.state_dict()), described(model)
        source[0](x)
        partly = model.load_state_dict(source.state_dict()), described(model)
        source(x)
        return both_lazy, partly, model.load_state_dict(source.state_dict()), model(x), described(model)

    agree(body, executors=["cold"])


def test_a_layer_of_ones_own():
    def body(lib):
        class Scale(lib.nn.modules.lazy.LazyModuleMixin, lib.nn.Module):
            def __init__(self):
                super().__init__()
                self.scale = lib.nn.UninitializedParameter()
                self.shift = lib.nn.UninitializedBuffer(persistent=False)

            def initialize_parameters(self, *, x):
                for member in (self.scale, self.shift):
                    member.materialize(x.shape, dtype=x.dtype)
                    lib.nn.init.normal_(member)

            def forward(self, *, x):
                return x * self.scale + self.shift

        layer, x = Scale(), sample(lib, 3, dtype="float64")
        return described(layer), layer(x=x), layer(x=x), described(layer)

    agree(body, executors=["cold"])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_materializes_alone(duplicate):
    model = lazy_model(clorch).double()
    twin = duplicate(model)
    assert twin(clorch.ones(4, 2, 5).double()).shape == (4, 2)
    assert described(model) == described(lazy_model(clorch).double()) != described(twin)


@pytest.mark.parametrize("use", [lambda p: p + 1, lambda p: p.t(), lambda p: p[0], lambda p: p.detach(), clorch.sum])
def test_an_uninitialized_parameter_refuses_ops(use):
    with pytest.raises(ValueError, match="uninitialized"):
        use(clorch.nn.UninitializedParameter())


def loaded(lib):
    layer = lib.nn.LazyLinear(1)
    layer.load_state_dict(lib.nn.Linear(2, 1).state_dict())
    return layer


@pytest.mark.parametrize(
    "body",
    [
        lambda lib: lib.nn.UninitializedParameter().shape,
        lambda lib: lib.nn.UninitializedParameter().numel(),
        lambda lib: lib.nn.UninitializedParameter().detach(),
        lambda lib: lib.ones(1) + lib.nn.UninitializedParameter(),
        lambda lib: lib.nn.UninitializedBuffer().zero_(),
        lambda lib: lib.nn.LazyLinear(2).share_memory(),
        lambda lib: lib.nn.LazyLinear(2).requires_grad_(False),
        lambda lib: lib.nn.LazyConv1d(2, 1)(lib.ones(3)),
        lambda lib: lib.nn.LazyConv1d(2, 1, groups=2)(lib.ones(3, 3)),
        lambda lib: lib.nn.Linear(1, 1).load_state_dict(lib.nn.LazyLinear(1).state_dict()),
        lambda lib: lib.nn.LazyLinear(1).load_state_dict({}),
        lambda lib: loaded(lib)(lib.ones(3)),
    ],
)
def test_misuse(body):
    fail_alike(body)
