import copy
import inspect
import pickle
import warnings

import pytest
import torch

import clorch
from tests.oracle import agree, fail_alike

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Decay:
    def __init__(self, rate):
        self.rate = rate

    def __call__(self, epoch):
        return self.rate**epoch


SINGLE = [
    ("LambdaLR", {"lr_lambda": [Decay(0.9), lambda epoch: 1 / (1 + epoch)]}),
    ("MultiplicativeLR", {"lr_lambda": Decay(0.95)}),
    ("StepLR", {"step_size": 2, "gamma": 0.5}),
    ("MultiStepLR", {"milestones": [0, 4, 4, 9]}),
    ("ConstantLR", {"total_iters": 4}),
    ("LinearLR", {"start_factor": 0.1, "total_iters": 7}),
    ("LinearLR", {"start_factor": 1.0, "end_factor": 0.0}),
    ("ExponentialLR", {"gamma": 0.9}),
    ("PolynomialLR", {"total_iters": 8, "power": 2.0}),
    ("CosineAnnealingLR", {"T_max": 3, "eta_min": 0.01}),
    ("CosineAnnealingLR", {"T_max": 20}),
    ("CosineAnnealingWarmRestarts", {"T_0": 3}),
    ("CosineAnnealingWarmRestarts", {"T_0": 2, "T_mult": 2, "eta_min": 0.01}),
    ("CyclicLR", {"base_lr": 0.01, "max_lr": [0.1, 0.2], "step_size_up": 2, "step_size_down": 3}),
    ("CyclicLR", {"base_lr": 0.01, "max_lr": 0.1, "step_size_up": 2, "mode": "triangular2"}),
    ("CyclicLR", {"base_lr": 0.01, "max_lr": 0.1, "step_size_up": 3, "mode": "exp_range", "gamma": 0.9}),
    ("CyclicLR", {"base_lr": 0.01, "max_lr": 0.1, "step_size_up": 2, "scale_fn": Decay(0.5), "cycle_momentum": False}),
    ("OneCycleLR", {"max_lr": [0.5, 1.0], "total_steps": 18}),
    ("OneCycleLR", {"max_lr": 1, "epochs": 3, "steps_per_epoch": 6, "three_phase": True, "anneal_strategy": "linear"}),
]
each_schedule = pytest.mark.parametrize(("name", "options"), SINGLE, ids=[name for name, _ in SINGLE])


def make_optimizer(lib, kind="SGD", rate=float):
    groups = [{"params": [lib.ones(1, requires_grad=True)], "lr": rate(lr)} for lr in (0.1, 0.5)]
    return getattr(lib.optim, kind)(groups)


def make(lib, name, optimizer=None, **options):
    return getattr(lib.optim.lr_scheduler, name)(optimizer or make_optimizer(lib), **options)


def observed(schedule):
    return copy.deepcopy((schedule.optimizer.state_dict()["param_groups"], schedule.state_dict()))


def trace(schedule, arguments=((),) * 12):
    seen = [observed(schedule)]
    for args in arguments:
        schedule.optimizer.step()
        schedule.step(*args)
        seen.append(observed(schedule))
    return seen


def agree_closely(body):
    agree(body, executors=["cold"], tolerance=1e-12)


@pytest.mark.parametrize("name", torch.optim.lr_scheduler.__all__)
def test_signatures(name):
    def parameters(lib):
        found = inspect.signature(getattr(lib.optim.lr_scheduler, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in found]

    assert parameters(clorch) == parameters(torch)


@each_schedule
@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_rates_and_state(name, options, kind):
    agree_closely(lambda lib: trace(make(lib, name, make_optimizer(lib, kind), **options)))


@each_schedule
def test_tensor_rates_are_updated_in_place(name, options):
    def body(lib):
        optimizer = make_optimizer(lib, rate=lib.tensor)
        rate = optimizer.param_groups[0]["lr"]
        seen = trace(make(lib, name, optimizer, **options))
        return seen, optimizer.param_groups[0]["lr"] is rate

    agree(body, executors=["cold"])


@each_schedule
def test_explicit_epochs(name, options):
    agree_closely(lambda lib: trace(make(lib, name, **options), [(5,), (), (2,), (0,), (6.5,), (), (14,)]))


@each_schedule
@pytest.mark.parametrize("taken", [2, 3, 4])
def test_resuming_from_last_epoch(name, options, taken):
    def body(lib):
        first = make(lib, name, **options)
        trace(first, [()] * taken)
        return trace(make(lib, name, first.optimizer, last_epoch=taken - 1, **options))

    agree_closely(body)


@each_schedule
def test_resuming_from_a_pytorch_checkpoint(name, options):
    theirs, ours = make(torch, name, **options), make(clorch, name, **options)
    trace(theirs, [()] * 5)
    ours.optimizer.load_state_dict(theirs.optimizer.state_dict())
    ours.load_state_dict(pickle.loads(pickle.dumps(theirs.state_dict())))
    agree_closely(lambda lib: trace(ours if lib is clorch else theirs))


@each_schedule
@pytest.mark.parametrize("how", ["chained", "first", "second"])
def test_combinations(name, options, how):
    def build(lib):
        optimizer, schedulers = make_optimizer(lib), lib.optim.lr_scheduler
        parts = [make(lib, name, optimizer, **options), schedulers.LinearLR(optimizer, 0.2)]
        if how == "chained":
            return schedulers.ChainedScheduler(parts)
        return schedulers.SequentialLR(optimizer, parts if how == "first" else parts[::-1], [4])

    def body(lib):
        first, second = build(lib), build(lib)
        seen = trace(first, [()] * 3)
        second.optimizer.load_state_dict(first.optimizer.state_dict())
        second.load_state_dict(first.state_dict())
        return seen, trace(second)

    agree_closely(body)


def test_a_chain_can_start_a_sequence():
    def body(lib):
        optimizer, schedulers = make_optimizer(lib), lib.optim.lr_scheduler
        chain = schedulers.ChainedScheduler([schedulers.ConstantLR(optimizer), schedulers.StepLR(optimizer, 2)])
        return trace(schedulers.SequentialLR(optimizer, [chain, schedulers.ExponentialLR(optimizer, 0.5)], [6]))

    agree_closely(body)


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("threshold_mode", ["rel", "abs"])
@pytest.mark.parametrize("options", [{}, {"cooldown": 2, "min_lr": [0.02, 0.0]}, {"eps": 0.02}])
def test_plateau(mode, threshold_mode, options):
    metrics = [5, 4.8, 4.7, 4.9, 3, 3, 3.2, 6, 6.2, float("nan"), 6, 6, 1, 1, 1, 1, 1]
    options = {"mode": mode, "threshold_mode": threshold_mode, "patience": 1, "threshold": 0.1, **options}
    agree_closely(lambda lib: trace(make(lib, "ReduceLROnPlateau", **options), [(lib.tensor(m),) for m in metrics]))


def test_a_subclass_needs_only_get_lr():
    def body(lib):
        class Warmup(lib.optim.lr_scheduler._LRScheduler):
            def get_lr(self):
                return [base * min(1, self._step_count / 4) for base in self.base_lrs]

        return trace(Warmup(make_optimizer(lib)))

    agree_closely(body)


def replace_step(schedule):
    schedule.optimizer.step = lambda: None
    schedule.step()


@pytest.mark.parametrize("lib", [torch, clorch])
@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda schedule: schedule.step(), r"before `optimizer.step\(\)`"),
        (lambda schedule: schedule.get_lr(), "get_last_lr"),
        (lambda schedule: trace(schedule, [(3,)]), "epoch parameter"),
        (replace_step, "overridden"),
    ],
)
def test_warnings(lib, misuse, message):
    with warnings.catch_warnings(action="error"):
        trace(make(lib, "StepLR", step_size=2))
    with pytest.warns(UserWarning, match=message):
        misuse(make(lib, "StepLR", step_size=2))


@pytest.mark.parametrize(
    "body",
    [
        lambda lib: make(lib, "StepLR", "optimizer", step_size=1),
        lambda lib: make(lib, "StepLR", step_size=1, last_epoch=3),
        lambda lib: make(lib, "LambdaLR", lr_lambda=[abs]),
        lambda lib: make(lib, "MultiplicativeLR", lr_lambda=0.5),
        lambda lib: make(lib, "ConstantLR", factor=2),
        lambda lib: make(lib, "LinearLR", start_factor=0),
        lambda lib: make(lib, "LinearLR", end_factor=2),
        lambda lib: make(lib, "CosineAnnealingWarmRestarts", T_0=0),
        lambda lib: make(lib, "CosineAnnealingWarmRestarts", T_0=2, T_mult=1.5),
        lambda lib: make(lib, "CosineAnnealingWarmRestarts", T_0=2).step(-1),
        lambda lib: make(lib, "CyclicLR", base_lr=0.1, max_lr=1, mode="round"),
        lambda lib: make(lib, "CyclicLR", base_lr=[0.1], max_lr=1),
        lambda lib: make(lib, "OneCycleLR", max_lr=1, epochs=3),
        lambda lib: make(lib, "OneCycleLR", max_lr=1, total_steps=9, pct_start=1),
        lambda lib: make(lib, "OneCycleLR", max_lr=1, total_steps=9, anneal_strategy="step"),
        lambda lib: make(lib, "OneCycleLR", lib.optim.Optimizer([lib.ones(1)], {"lr": 1}), max_lr=1, total_steps=9),
        lambda lib: trace(make(lib, "OneCycleLR", max_lr=1, total_steps=9)),
        lambda lib: make(lib, "ReduceLROnPlateau", factor=1),
        lambda lib: make(lib, "ReduceLROnPlateau", mode="best"),
        lambda lib: make(lib, "SequentialLR", schedulers=[], milestones=[]),
        lambda lib: make(lib, "SequentialLR", schedulers=[make(lib, "ConstantLR")], milestones=[]),
        lambda lib: lib.optim.lr_scheduler.ChainedScheduler([make(lib, "ReduceLROnPlateau")]),
    ],
)
def test_bad_input(body):
    fail_alike(body)
