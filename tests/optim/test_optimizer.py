"""The protocol that every optimizer shares."""

import copy
import pickle
import sys

import pytest
import torch

import clorch
from clorch._runtime.record import segment
from tests.optim.test_updates import train
from tests.oracle import agree, fail_alike, sample


def agree_cold(body):
    agree(body, executors=["cold"])


def adam(lib, dtype="float32", **options):
    return lib.optim.Adam([sample(lib, size, dtype=dtype, grad=True) for size in (2, 3)], **options)


def sign_descent(lib):
    class SignDescent(lib.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 0.1})

        @lib.no_grad()
        def step(self, scale=1):
            for group in self.param_groups:
                for param in group["params"]:
                    param -= group["lr"] * scale * param.grad / param.grad.abs()

    return SignDescent([sample(lib, 3, grad=True)])


def test_groups_names_and_repr():
    def body(lib):
        optimizer = lib.optim.SGD([("a", lib.ones(1)), ("b", lib.ones(1))], lr=0.1)
        optimizer.add_param_group({"params": iter([("c", lib.ones(1))]), "momentum": 0.5, "note": "x"})
        return repr(optimizer), optimizer.state_dict()

    agree_cold(body)


def test_loading_casts_the_state_but_not_the_step():
    def body(lib):
        source, target = adam(lib, lr=0.5), adam(lib, "float64")
        saved = copy.deepcopy(train(lib, source)[2])
        saved["state"][0]["extra"] = {"history": [lib.ones(1), (lib.ones(1), 2)]}
        saved["state"]["calls"] = 7
        target.load_state_dict(saved)
        return copy.deepcopy(target.state_dict()), train(lib, target)[0]

    agree(body, executors=["cold"], tolerance=1e-6)


def test_old_checkpoints_load():
    def body(lib):
        saved = copy.deepcopy(train(lib, adam(lib))[2])
        saved["state"][0]["step"] = 3
        for option in ("amsgrad", "maximize", "decoupled_weight_decay"):
            del saved["param_groups"][0][option]
        target = lib.optim.AdamW([lib.ones(2), lib.ones(3)])
        target.load_state_dict(saved)
        return train(lib, target)

    agree_cold(body)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda optimizer: pickle.loads(pickle.dumps(optimizer))])
def test_a_copy_carries_on_alone(duplicate):
    def body(lib):
        optimizer = adam(lib)
        optimizer.register_step_pre_hook(lambda *_: None)
        train(lib, optimizer)
        return train(lib, duplicate(optimizer)), optimizer.state_dict()

    agree_cold(body)


def test_step_counts_are_separate_live_tensors():
    def body(lib):
        optimizer = adam(lib)
        state = train(lib, optimizer)[2]["state"]
        first = state[0]["step"]
        first.numpy()[...] = 10
        return train(lib, optimizer), first

    agree(body)


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.filterwarnings("ignore:Using backward")
def test_zero_grad(set_to_none):
    def body(lib):
        optimizer = adam(lib)
        params = optimizer.param_groups[0]["params"]
        (params[0] ** 3).sum().backward(create_graph=True)
        optimizer.zero_grad(set_to_none)
        return [param.grad for param in params]

    agree_cold(body)


def test_step_hooks():
    def body(lib):
        optimizer, calls = sign_descent(lib), []
        module = sys.modules[f"{lib.__name__}.optim.optimizer"]
        with (
            optimizer.register_step_pre_hook(lambda _, args, kwargs: (args, {"scale": 3})),
            optimizer.register_step_post_hook(lambda _, args, kwargs: calls.append(kwargs)),
            module.register_optimizer_step_pre_hook(lambda _, args, kwargs: calls.append(("pre", len(args), kwargs))),
            module.register_optimizer_step_post_hook(lambda *_: calls.append("post")),
        ):
            train(lib, optimizer, steps=1)
        return train(lib, optimizer), calls

    agree_cold(body)


def test_checkpoint_hooks():
    def body(lib):
        optimizer, calls = adam(lib), []
        optimizer.register_state_dict_pre_hook(lambda _: calls.append(1))
        optimizer.register_state_dict_pre_hook(lambda _: calls.append(0), prepend=True)
        optimizer.register_state_dict_post_hook(lambda _, saved: saved | {"extra": 2})
        optimizer.register_load_state_dict_pre_hook(lambda _, saved: calls.append(saved.pop("extra")))
        optimizer.register_load_state_dict_post_hook(lambda _: calls.append(3))
        saved = optimizer.state_dict()
        optimizer.load_state_dict(saved)
        return saved, calls

    agree_cold(body)


def test_only_the_outermost_step_ends_the_program(monkeypatch):
    events = []
    monkeypatch.setattr(segment, "flush", events.append)

    class Logged(clorch.optim.SGD):
        def step(self):
            super().step()
            events.append("subclass")

    class Wrapper(clorch.optim.Optimizer):
        def __init__(self, inner):
            self.inner = inner

        def step(self):
            self.inner.step()
            events.append("wrapper")

    inner = Logged([clorch.ones(1)])
    inner.register_step_pre_hook(lambda *_: events.append("hook"))
    with pytest.raises(TypeError):
        inner.step("unexpected")
    Wrapper(inner).step()
    assert events == ["hook", "hook", "subclass", "wrapper", segment.Cut.STEP]


@pytest.mark.parametrize("lib", [torch, clorch])
def test_duplicates_warn(lib):
    with pytest.warns(UserWarning, match="duplicate parameters"):
        lib.optim.SGD([lib.ones(1)] * 2)


def step_with_bad_hook(lib):
    optimizer = adam(lib)
    optimizer.register_step_pre_hook(lambda *_: True)
    optimizer.step()


@pytest.mark.parametrize(
    "body",
    [
        lambda lib: lib.optim.SGD(lib.ones(2)),
        lambda lib: lib.optim.SGD([]),
        lambda lib: lib.optim.SGD([1.0]),
        lambda lib: lib.optim.SGD([lib.ones(1)], lr=lib.ones(2)),
        lambda lib: lib.optim.SGD([{"params": {lib.ones(1)}}]),
        lambda lib: lib.optim.SGD([lib.ones(1, requires_grad=True) * 2]),
        lambda lib: lib.optim.SGD([{"params": param} for param in [lib.ones(1)] * 2]),
        lambda lib: lib.optim.SGD([("a", lib.ones(1)), lib.ones(1)]),
        lambda lib: adam(lib).add_param_group({"params": [("a", lib.ones(1))]}),
        lambda lib: adam(lib).add_param_group([lib.ones(1)]),
        lambda lib: adam(lib).load_state_dict(lib.optim.Adam([lib.ones(1)]).state_dict()),
        lambda lib: adam(lib).load_state_dict({"state": {}, "param_groups": []}),
        lambda lib: lib.optim.Optimizer([lib.ones(1)], {"lr": sys.modules[f"{lib.__name__}.optim.optimizer"].required}),
        lambda lib: lib.optim.Optimizer([lib.ones(1)], {}).step(),
        step_with_bad_hook,
    ],
)
def test_bad_input(body):
    fail_alike(body)
