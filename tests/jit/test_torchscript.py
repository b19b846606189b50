"""Scripted, traced and frozen code shares with the original what PyTorch's does, and nothing else."""

import copy
import math
import pickle
import random
import threading
import types
import warnings

import pytest
import torch

import clorch
from tests.oracle import agree, fail_alike, sample

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

SHIFT = 1.0


def network(lib):
    class Network(lib.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.norm, self.drop = lib.nn.Linear(3, 3), lib.nn.BatchNorm1d(3), lib.nn.Dropout()
            self.head, self.scale, self.shifts, self.plain = lib.nn.Linear(3, 3), 2.0, [1.0], sample(lib, 3)

        def forward(self, x):
            return self.head(self.drop(self.norm(self.linear(x)))) * self.scale + self.shifts[0] + self.plain

        def other(self, x):
            return self.norm(x) * self.scale

    return Network()


WAYS = {
    "trace": lambda lib, model: lib.jit.trace(model, sample(lib, 4, 3)),
    "script": lambda lib, model: lib.jit.script(model),
    "freeze a trace": lambda lib, model: lib.jit.freeze(lib.jit.trace(model, sample(lib, 4, 3))),
    "freeze a script": lambda lib, model: lib.jit.freeze(lib.jit.script(model)),
    "optimize": lambda lib, model: lib.jit.optimize_for_inference(lib.jit.script(model)),
}


@pytest.mark.parametrize("way", WAYS)
def test_which_later_changes_take_effect(way):
    def body(lib):
        model, x = network(lib).eval(), sample(lib, 5, 3)
        result = WAYS[way](lib, model)
        changes = [
            model.train,
            lambda: setattr(model, "scale", 3.0),
            lambda: model.shifts.insert(0, 5.0),
            lambda: setattr(model, "plain", lib.zeros(3)),
            lambda: model.linear.weight.data.mul_(2),
            lambda: model.norm.running_mean.add_(1),
            lambda: model.head.weight.data.mul_(2),
            lambda: setattr(model.head, "bias", lib.nn.Parameter(lib.ones(3))),
            lambda: model.register_forward_hook(lambda module, args, output: -output),
            lambda: setattr(result, "scale", 4.0),
            result.train,
        ]
        seen = [result(x)]
        for change in changes:
            change()
            seen.append(result(x))
        kinds = isinstance(result, lib.jit.ScriptModule), isinstance(result, type(model))
        return seen, kinds, result.state_dict(), model.state_dict()

    agree(body)


@pytest.mark.parametrize("way", ["trace", "script"])
def test_training_the_result_trains_the_original(way):
    def body(lib):
        model = network(lib)
        with warnings.catch_warnings(action="ignore"):
            result = WAYS[way](lib, model)
        twin, optimizer = copy.deepcopy(result), lib.optim.SGD(result.parameters(), 0.1)
        model.eval()
        for _ in range(2):
            result(sample(lib, 6, 3)).square().mean().backward()
            optimizer.step()
        return model.state_dict(), twin.state_dict(), twin(sample(lib, 2, 3))

    agree(body)


@pytest.mark.parametrize("options", [{}, {"check_trace": False}, {"check_tolerance": 1e9}, {"check_inputs": 2}])
@pytest.mark.parametrize("p", [0.0, 0.5])
def test_tracing_moves_statistics_and_the_random_stream_as_far(options, p):
    def body(lib):
        model, x, given = network(lib), sample(lib, 4, 3), dict(options)
        model.drop.p = p
        if "check_inputs" in given:
            given["check_inputs"] = [(sample(lib, 2, 3),), sample(lib, 5, 3)]
        with warnings.catch_warnings(record=True, action="always") as warned:
            lib.jit.trace(model, x, **given)
        mismatch = any("differs" in str(each.message) or "not match" in str(each.message) for each in warned)
        return model.state_dict(), lib.rand(2), mismatch

    agree(body, executors=["cold"])


def test_several_methods_and_keywords():
    def body(lib):
        model, x = network(lib), sample(lib, 4, 3)
        model.drop.eval()
        traced = lib.jit.trace_module(model, {"forward": x, "other": (2 * x,)})
        by_name = lib.jit.trace(lambda first, second: first - second, example_kwarg_inputs={"second": x, "first": -x})
        model.eval().scale = 7.0
        return traced(x), traced.other(x), model.state_dict(), by_name(first=x, second=3 * x)

    agree(body)


def shifted(x):
    return x + SHIFT


def test_a_trace_keeps_the_settings_of_every_function_and_changes_none(monkeypatch):
    def body(lib):
        monkeypatch.setitem(globals(), "SHIFT", 1.0)
        config, log, drop = types.SimpleNamespace(scales={"x": 2.0}, calls=0), [], lib.nn.Dropout().eval()
        random.seed(0)

        def function(x):
            log.append("called")
            config.calls += 1
            return drop(shifted(x)) * config.scales["x"] * config.calls + random.random()

        traced = lib.jit.trace(function, lib.ones(4), check_trace=False)
        globals()["SHIFT"], config.scales["x"] = 5.0, 3.0
        drop.train()
        results = [traced(sample(lib, size)) for size in (4, 6)]
        return results, log, vars(config), SHIFT, drop.training, random.random()

    agree(body)


def test_a_traced_module_keeps_no_state_in_its_attributes():
    def body(lib):
        class Accumulating(lib.nn.Module):
            def __init__(self):
                super().__init__()
                self.total, self.config = lib.ones(2), types.SimpleNamespace(scale=2.0)

            def forward(self, x):
                self.total = self.total + x
                return self.total * self.config.scale

        model = Accumulating()
        traced = lib.jit.trace(model, lib.ones(2), check_trace=False)
        model.config.scale = 3.0
        return [each(sample(lib, 2)) for each in (traced, traced, copy.deepcopy(traced))], model.total

    agree(body)


READS = {
    "if": lambda x: x if x.sum() > 0 else -x,
    "item": lambda x: x / x.max().item(),
    "loop": lambda x: sum(x * step for step in range(int(x[0]))),
    "numpy": lambda x: x * float(x.numpy().sum()),
    "len": lambda x: x / len(x),
}


@pytest.mark.parametrize("read", READS)
def test_a_trace_keeps_what_it_read_from_the_example(read):
    def body(lib):
        with pytest.warns(lib.jit.TracerWarning):
            traced = lib.jit.trace(READS[read], lib.tensor([3.0, 4.0]))
        return traced(lib.tensor([-5.0, 1.0, 2.0])), READS[read](lib.tensor([5.0, -9.0]))

    agree(body)


def test_scripts_and_functions_inside_a_trace_read_anew():
    def body(lib):
        class Normalized(lib.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x / x.max().item()

        @lib.jit.script
        def positive(x):
            return x if bool(x.sum() > 0) else -x

        with warnings.catch_warnings(action="ignore"):
            traced = lib.jit.trace(lambda x: Normalized.apply(positive(x)), lib.tensor([3.0, 4.0]))
        return traced(lib.tensor([-5.0, 1.0]))

    agree(body)


def test_a_trace_keeps_autocast_and_knows_that_it_is_one():
    def body(lib):
        with lib.autocast("cpu"):
            traced = lib.jit.trace(lambda x: x @ x * int(lib.jit.is_tracing()), lib.eye(2), check_trace=False)
        return traced(lib.ones(2, 2)), lib.jit.is_tracing()

    agree(body)


def test_a_script_knows_that_it_is_one_and_converts_its_arguments(monkeypatch):
    def body(lib):
        monkeypatch.setitem(globals(), "torch", lib)

        @lib.jit.ignore
        def ignored() -> bool:
            return torch.jit.is_scripting()

        @lib.jit.script
        def function(x, scale: float, seen: list[int]):
            seen.append(1)
            return x * scale, torch.jit.is_scripting(), ignored()

        seen = [0]
        return function(lib.arange(2), 2, seen), seen, isinstance(function, lib.jit.ScriptFunction)

    agree(body, executors=["cold"])


def test_a_scripted_sequential_gives_the_originals_layers():
    def body(lib):
        model = lib.nn.Sequential(lib.nn.Linear(2, 9), lib.nn.Sequential(lib.nn.Dropout()))
        scripted = lib.jit.script(model)
        list(scripted.children())[1][0].eval()
        return len(scripted), list(scripted) == list(model), model[1][0].training, scripted(sample(lib, 2))

    agree(body, executors=["cold"])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_weight_norm_can_be_copied_and_is_folded_by_freezing():
    def body(lib):
        forms = lib.nn.utils.weight_norm, lib.nn.utils.parametrizations.weight_norm
        model = lib.nn.Sequential(*(form(lib.nn.Linear(2, 2)) for form in forms)).eval()
        traced = lib.jit.trace(model, lib.ones(2))
        twin, frozen = copy.deepcopy(traced), lib.jit.freeze(traced)
        for parameter in model.parameters():
            parameter.data.mul_(2)
        return [each(sample(lib, 2)) for each in (traced, twin, frozen)]

    agree(body, executors=["cold"])


def test_preserved_attributes_stay_changeable():
    def body(lib):
        frozen = lib.jit.freeze(lib.jit.script(network(lib).eval()), ["scale", "head"])
        frozen.scale = 5.0
        return frozen(sample(lib, 2, 3))

    agree(body)


def test_a_trace_serves_one_thread_while_another_trains():
    model, x, found = network(clorch).eval(), sample(clorch, 4, 3), []
    inside, leave = threading.Event(), threading.Event()
    is_served = lambda: threading.current_thread() is not threading.main_thread()  # noqa: E731
    model.linear.register_forward_hook(
        lambda *arguments: (inside.set(), leave.wait(), None)[2] if is_served() else None
    )
    traced, expected = clorch.jit.trace(model, x), model(x)
    model.train()
    server = threading.Thread(target=lambda: found.append(traced(x)))
    server.start()
    inside.wait()
    modes = [module.training for module in model.modules()]
    leave.set()
    server.join()
    assert all(modes)
    clorch.testing.assert_close(found[0], expected)


@pytest.mark.filterwarnings("ignore")
def test_a_failed_check_raises():
    for lib in (torch, clorch):
        counter = iter(range(9))
        with pytest.raises(lib.jit.TracingCheckError):
            lib.jit.trace(lambda x, counter=counter: x * next(counter), lib.ones(2))
        with pytest.raises(lib.jit.TracingCheckError):
            lib.jit.trace(READS["if"], lib.ones(2), check_inputs=[(-lib.ones(2),)])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda lib: lib.jit.trace(lambda x: {"x": x}, lib.ones(1)), "strict=False"),
        (lambda lib: lib.jit.trace(lib.nn.Linear(2, 2), lib.ones(2), check_inputs=[(lib.ones(3),)]), "shapes"),
        (lambda lib: lib.jit.trace(lib.nn.LazyLinear(2), lib.ones(2)), "initialized"),
        (lambda lib: lib.jit.freeze(network(lib).eval()), "ScriptModule"),
        (lambda lib: lib.jit.freeze(lib.jit.script(network(lib))), "eval"),
        (lambda lib: lib.jit.freeze(lib.jit.script(network(lib).eval()), ["absent"]), "absent"),
        (lambda lib: lib.jit.script(network(lib)).register_forward_hook(print), "hooks"),
        (lambda lib: pickle.dumps(lib.jit.trace(lib.nn.ReLU(), lib.ones(1))), "state_dict"),
    ],
)
def test_misuse(misuse, message):
    fail_alike(misuse, message)


def test_a_capture_follows_a_scripted_modules_mode():
    scripted, x = clorch.jit.script(clorch.nn.Dropout(1.0)), clorch.ones(())
    step = clorch.jit(lambda x: scripted(x))
    assert [step(x).item() for _ in range(4)] == [0] * 4
    scripted.eval()
    assert step(x).item() == 1


def test_a_trace_does_not_keep_what_the_call_itself_put_on_a_stack():
    """Pyro keeps its effect handlers so."""

    def body(lib):
        stack = [2.0]

        def innermost():
            return stack[-1]

        def push(factor):
            stack.append(factor)

        def scaled(x):
            push(3.0)
            result = x * innermost() * math.prod(stack)
            stack.pop()
            return result

        traced = lib.jit.trace(scaled, lib.ones(2), check_trace=False)
        results = [traced(lib.ones(2)), list(stack)]
        stack[:] = [5.0, 7.0]
        return [*results, traced(lib.ones(2)), stack]

    agree(body)


def test_a_trace_puts_back_a_list_and_an_item_of_it():
    def body(lib):
        factors = [2.0]
        traced = lib.jit.trace(lambda x: x * sum(factors) * factors[-1], lib.ones(2))
        factors[:] = [5.0, 7.0]
        return traced(lib.ones(2)), factors

    agree(body)
