"""`clorch.jit` records again when a setting changes, wherever that is kept, and only then."""

import argparse
import collections
import cProfile
import dataclasses
import functools
import os
import random
import sys
import types

import numpy as np
import pytest

import clorch as torch
from clorch import nn
from clorch.jit import CaptureError
from tests.jit.test_capture import both

SCALE = 2.0
LARGE = 100_000


def scaled_by_global(x):
    return x * SCALE


class Config:
    scale = 2.0

    @property
    def doubled(self):
        return 2 * self.scale


@dataclasses.dataclass(slots=True, unsafe_hash=True)
class Slotted:
    name: str = "same hash"
    scale: float = dataclasses.field(default=2.0, compare=False)


class Scaling(nn.Module):
    def __init__(self, options):
        super().__init__()
        self.options = options

    def forward(self, x):
        return x * self.options["scales"][0]


def scaler_of(options):
    return lambda x: x * options["scale"]


def with_closure():
    scale = 2.0

    def change():
        nonlocal scale
        scale = 3.0

    return types.SimpleNamespace(apply=torch.no_grad()(lambda x: x * scale), change=change)


def module_of_settings():
    module = types.ModuleType("settings")
    module.scale = 2.0
    return module


def put(key, value=3.0):
    return lambda holder: holder.__setitem__(key, value)


def assign(holder):
    holder.scale = 3.0


def by_keywords(x, scale=1.0):
    return x * scale


# How to make the holder, the step given the holder, and the change.
SETTINGS = {
    "dict": (lambda: {"scale": 2.0}, lambda h: lambda x: x * h["scale"], put("scale")),
    "new key": (dict, lambda h: lambda x: x * h.get("scale", 2.0), put("scale")),
    "keywords": (dict, lambda h: lambda x: by_keywords(x, **h), put("scale")),
    "sign of zero": (lambda: [0.0], lambda h: lambda x: 1 / (x * h[0]), put(0, -0.0)),
    "list": (lambda: [1.0, 2.0], lambda h: lambda x: x * sum(h), put(1)),
    "longer list": (lambda: [2.0], lambda h: lambda x: x * h[-1], lambda h: h.append(3.0)),
    "class weights": (lambda: [1.0] * 1000, lambda h: lambda x: x * torch.tensor(h).sum(), put(777)),
    "set": (set, lambda h: lambda x: -x if "flip" in h else x, lambda h: h.add("flip")),
    "deque": (lambda: collections.deque([2.0], 1), lambda h: lambda x: x * h[0], lambda h: h.append(3.0)),
    "UserDict": (lambda: collections.UserDict(scale=2.0), scaler_of, put("scale")),
    "nested": (
        lambda: {"a": ([{"b": Config()}],)},
        lambda h: lambda x: x * h["a"][0][0]["b"].scale,
        lambda h: assign(h["a"][0][0]["b"]),
    ),
    "array": (lambda: np.ones(3, np.float32), lambda h: lambda x: x * torch.tensor(h), put(1)),
    "tensor in a dict": (lambda: {"scale": torch.ones(3)}, scaler_of, put("scale", torch.zeros(3))),
    "namespace": (lambda: argparse.Namespace(scale=2.0), lambda h: lambda x: x * h.scale, assign),
    "vars": (lambda: argparse.Namespace(scale=2.0), lambda h: lambda x: by_keywords(x, **vars(h)), assign),
    "new attribute": (types.SimpleNamespace, lambda h: lambda x: x * getattr(h, "scale", 2.0), assign),
    "property": (Config, lambda h: lambda x: x * h.doubled, assign),
    "class attribute": (
        lambda: type("Own", (), {"scale": 2.0})(),
        lambda h: lambda x: x * h.scale,
        lambda h: assign(type(h)),
    ),
    "slot": (Slotted, lambda h: lambda x: x * h.scale, assign),
    "Python module": (module_of_settings, lambda h: lambda x: x * h.scale, assign),
    "default argument": (lambda: {"scale": 2.0}, lambda h: lambda x, h=h: x * h["scale"], put("scale")),
    "partial": (Config, lambda h: functools.partial(lambda config, x: x * config.scale, h), assign),
    "callee's closure": (with_closure, lambda h: lambda x: h.apply(x), lambda h: h.change()),
    "callee's global": (dict, lambda h: lambda x: scaled_by_global(x), lambda h: globals().update(SCALE=3.0)),
    "environment": (dict, lambda h: lambda x: x * int(os.environ["SCALE"]), lambda h: os.environ.update(SCALE="3")),
    "layer's dict": (lambda: {"scales": [2.0]}, lambda h: nn.Sequential(Scaling(h)), lambda h: put(0)(h["scales"])),
    "distribution": (
        lambda: torch.distributions.Normal(0.0, 1.0, validate_args=False),
        lambda h: lambda x: h.log_prob(x),
        lambda h: setattr(h, "loc", torch.tensor(3.0)),
    ),
    "large dict": (lambda: dict.fromkeys(range(LARGE), 2.0), lambda h: lambda x: x * h[77_777], put(77_777)),
    "large list": (lambda: [2.0] * LARGE, lambda h: lambda x, at=77_777: x * h[at], put(77_777)),
    "large array": (lambda: np.ones((LARGE, 3)), lambda h: lambda x: x * torch.tensor(h[77_777]), put(77_777)),
}


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_changed_setting_is_recorded_again(kind, monkeypatch, executor):
    make, step_of, change = SETTINGS[kind]

    def scenario(wrap):
        monkeypatch.setitem(globals(), "SCALE", 2.0)
        monkeypatch.setenv("SCALE", "2")
        holder = make()
        step, results = wrap(step_of(holder)), []

        def call(number):
            if number == 5:
                change(holder)
            results.append(step(torch.ones(3)))
            assert number != 5 or not torch.equal(results[4], results[5])
            return results[-1]

        return call, tuple

    assert both(scenario, calls=9) == 5


@pytest.mark.parametrize("kind", [Config, Slotted])
def test_a_hashable_argument_that_is_mutated(kind):
    step, config, found = torch.jit(lambda x, config: x * config.scale), kind(), []
    for number in range(8):
        config.scale = float(number // 5)
        found.append(step(torch.ones(()), config).item())
    assert found == [0] * 5 + [1] * 3


def test_the_sign_of_a_zero_argument():
    step = torch.jit(lambda x, factor: 1 / (x * factor))
    assert [step(torch.ones(()), zero).item() for zero in [0.0] * 4 + [-0.0]][-2:] == [np.inf, -np.inf]


def test_what_is_not_read_or_stays_equal_costs_no_recording():
    class Trainer:
        def __init__(self):
            self.model, self.history, self.step = nn.Linear(3, 1), {"calls": []}, 0
            self.optimizer, self.options = torch.optim.SGD(self.model.parameters()), {"scale": 2.0, "seen": 0}

        def train(self, x):
            self.history["calls"].append("called")
            self.optimizer.zero_grad()
            (self.model(x) * self.options["scale"]).sum().backward()
            for group in self.optimizer.param_groups:
                nn.utils.clip_grad_norm_(group["params"], 1.0)
            self.optimizer.step()

    def scenario(wrap):
        trainer = Trainer()
        step = wrap(trainer.train)

        def call(number):
            trainer.step = trainer.options["seen"] = number
            trainer.options["scale"], trainer.optimizer.param_groups[0]["lr"] = float("2.0"), 1 / (1 + number)
            trainer.history["calls"].append(number)
            step(torch.ones(3))

        return call, trainer.model.state_dict

    assert both(scenario, calls=8) == 3


def test_a_replay_compares_a_bounded_part_of_a_data_set():
    data = [{"features": [1.0] * 5000, "label": 1}] * 200 + [[number] for number in range(LARGE)]
    step = torch.jit(lambda x: x * len(data))
    for _ in range(3):
        step(torch.ones(()))
    [[variant]] = step._variants.values()
    compared = [item for watch in variant.replay.recording.capture.watches for item in watch.seen]
    assert sum(len(item) if type(item) is tuple else 1 for item in compared) < 1000
    data.pop()
    assert step(torch.ones(())).item() == len(data)


def toggling():
    state = {"on": False}

    def step(x):
        state["on"] = not state["on"]
        return x * state["on"]

    return step


class Toggling(nn.Module):
    def forward(self, x):
        self.train(not self.training)
        return x * self.training


def past_a_threshold():
    log = []
    return lambda x: (log.append(1), x * (len(log) > 6))[1]


def drawing(source):
    def make():
        random.seed(1)
        np.random.seed(1)
        generator = source()
        return lambda x: -x if generator.random() < 0.3 else x

    return make


@pytest.mark.parametrize(
    "make",
    [
        toggling,
        Toggling,
        past_a_threshold,
        *map(drawing, [lambda: random, lambda: np.random, lambda: np.random.default_rng(0)]),
    ],
)
def test_a_function_that_changes_its_own_settings_always_runs(make):
    def scenario(wrap):
        step = wrap(make())
        return lambda number: step(torch.ones(2)), tuple

    assert both(scenario, calls=12) == 12


LIBRARY_CHANGES = {
    "scaler's option": lambda weight, optimizer, scaler: scaler.set_growth_factor(8.0),
    "scaler's state": lambda weight, optimizer, scaler: scaler.load_state_dict(scaler.state_dict() | {"scale": 4.0}),
    "tensor's hook": lambda weight, optimizer, scaler: weight.register_hook(lambda grad: -grad),
}


@pytest.mark.parametrize("change", LIBRARY_CHANGES)
def test_a_change_inside_clorchs_own_objects(change):
    def scenario(wrap):
        weight, scaler = nn.Parameter(torch.ones(2)), torch.GradScaler("cpu", growth_interval=2)
        optimizer = torch.optim.SGD([weight], 0.1)

        @wrap
        def step():
            optimizer.zero_grad()
            scaler.scale(weight.square().sum()).backward()
            scaler.step(optimizer)
            scaler.update()

        def call(number):
            if number == 4:
                LIBRARY_CHANGES[change](weight, optimizer, scaler)
            step()

        return call, lambda: (weight, scaler.get_scale())

    assert both(scenario, calls=8) == 5


def test_hooks_that_are_added_later_run():
    layer = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(layer.parameters())
    step = torch.jit(lambda: (layer(torch.ones(1)), optimizer.step())[0])
    for _ in range(4):
        before = step().item()
    with nn.modules.module.register_module_forward_hook(lambda module, args, result: -result):
        assert step().item() == -before
    optimizer.register_step_post_hook(lambda *arguments: layer.bias.data.fill_(7))
    step()
    assert layer.bias.item() == 7


@pytest.mark.parametrize("read", [lambda s: s.get_last_lr()[0], lambda s: s.optimizer.param_groups[0]["lr"]])
def test_a_scheduled_rate_is_read_anew_or_refused(read):
    optimizer = torch.optim.SGD([nn.Parameter(torch.ones(2))], 1.0)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.5)
    step, found = torch.jit(lambda: torch.ones(()) * read(scheduler)), []
    for _ in range(7):
        found.append(step().item())
        optimizer.step()
        scheduler.step()
    assert found == [1] * 5 + [0.5] * 2
    stepping = torch.jit(lambda: (scheduler.step(), read(scheduler)))
    stepping()
    with pytest.raises(CaptureError, match="also reads its rate"):
        stepping()


def test_a_debugger_and_a_profiler_keep_their_hooks():
    options, called = {"scale": 2.0}, []
    step, earlier = torch.jit(scaler_of(options)), sys.gettrace()

    def tracer(frame, event, argument):
        called.append(frame.f_code)

    sys.settrace(tracer)
    try:
        step(torch.ones(()))
        step(torch.ones(()))
        assert called.count(step.__wrapped__.__code__) == 2
        with cProfile.Profile():
            step(torch.ones(()))
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(earlier)
    options["scale"] = 3.0
    assert step(torch.ones(())).item() == 3
