import math
import pickle

import pytest
import torch

import clorch
from tests.optim.programs import counted_programs
from tests.optim.test_updates import EVERY_RULE, every
from tests.oracle import agree, assert_matches, fail_alike, sample


def scaled_backward(lib, dtype="float32", **options):
    param = sample(lib, 3, dtype=dtype, grad=True)
    scaler, optimizer = lib.amp.GradScaler("cpu", **options), lib.optim.SGD([param], lr=0.1, momentum=0.5)
    scaler.scale(param.sum()).backward()
    return scaler, optimizer, param


@pytest.mark.parametrize("enabled", [True, False])
def test_the_scale_grows_and_an_overflow_skips_the_step(enabled):
    def body(lib):
        scaler, optimizer, param = scaled_backward(lib, init_scale=100.0, growth_interval=2, enabled=enabled)
        seen = []
        for step, weight in enumerate([1, 2, 3, math.inf, 1, 2]):
            optimizer.zero_grad()
            scaler.scale((param * param).sum() * weight).backward()
            if step == 1:
                scaler.unscale_(optimizer)
                seen.append(lib.nn.utils.clip_grad_norm_(param, 1))
            scaler.step(optimizer)
            scaler.update(8.0 if step == 4 else None)
            seen.append((param.detach().clone(), scaler.state_dict()))
        resumed = lib.amp.GradScaler("cpu", enabled=enabled)
        resumed.load_state_dict(scaler.state_dict())
        return seen, resumed.state_dict(), resumed.scale([lib.ones((), dtype=lib.float16), (lib.ones(2),)])

    agree(body)


def scaled_steps(lib, optimizer, scaler, weights):
    for weight in weights:
        optimizer.zero_grad()
        scaler.scale(sum((param * param).sum() for param in optimizer.param_groups[0]["params"]) * weight).backward()
        scaler.step(optimizer)
        scaler.update()


@every(EVERY_RULE)
def test_skipping_reads_nothing_and_leaves_pytorchs_state(name, options):
    def body(lib):
        params = [sample(lib, 3, 2, grad=True), sample(lib, 2, 2, grad=True)]
        scaler = lib.amp.GradScaler("cpu", growth_interval=2)
        optimizer = getattr(lib.optim, name)(params, lr=0.1, **options)
        scaled_steps(lib, optimizer, scaler, [math.inf])
        seen = [len(optimizer.state)]
        scaled_steps(lib, optimizer, scaler, [1.0])
        with counted_programs() as programs:
            scaled_steps(lib, optimizer, scaler, [1.0, math.inf, math.nan, 2.0, 1.0, 3.0, math.inf, 1.0, 1.0])
        # One program for each step, and the last update of the scale.
        assert lib is torch or (programs["runs"] == 10 and programs["compiled"] <= 3)
        optimizer.step()
        return seen, params, optimizer.state_dict(), scaler.state_dict()

    assert_matches(body(clorch), body(torch))


@pytest.mark.parametrize("observer", ["hook", "subclass", "patch"])
def test_code_around_step_does_not_run_for_a_skipped_step(observer):
    def body(lib):
        calls = []

        class Counting(lib.optim.Adam):
            def step(self):
                calls.append(1)
                super().step()

        optimizer = (Counting if observer == "subclass" else lib.optim.Adam)([sample(lib, 2, grad=True)])
        if observer == "hook":
            optimizer.register_step_post_hook(lambda *_: calls.append(1))
        if observer == "patch":
            step = optimizer.step
            optimizer.step = lambda: calls.append(step())
        scaled_steps(lib, optimizer, lib.amp.GradScaler("cpu"), [1, math.inf, 1])
        return calls

    agree(body, executors=["cold"])


def test_two_optimizers_skip_separately_and_a_started_scaler_pickles():
    def body(lib):
        scaler, params = lib.amp.GradScaler("cpu"), [sample(lib, 2, grad=True), sample(lib, 3, grad=True)]
        optimizers = [lib.optim.Adam([param], lr=0.1) for param in params]
        for weight in (1, math.inf, 1):
            scaler.scale(params[0].sum() + params[1].sum() * weight).backward()
            for optimizer in optimizers:
                scaler.step(optimizer)
                optimizer.zero_grad()
            scaler.update()
            scaler = pickle.loads(pickle.dumps(scaler))
        return params, [optimizer.state_dict() for optimizer in optimizers], scaler.get_scale()

    agree(body, executors=["cold"])


@pytest.mark.parametrize("calls", [["unscale_", "unscale_"], ["step", "unscale_"], ["step", "step"]])
def test_calls_out_of_order(calls):
    def body(lib):
        scaler, optimizer, _ = scaled_backward(lib)
        for call in calls:
            getattr(scaler, call)(optimizer)

    fail_alike(body)


@pytest.mark.parametrize(
    "body",
    [
        lambda lib: lib.amp.GradScaler("cpu", growth_factor=1),
        lambda lib: lib.amp.GradScaler("cpu").update(),
        lambda lib: lib.amp.GradScaler("cpu").scale(1.0),
        lambda lib: lib.amp.GradScaler("cpu").load_state_dict({}),
        lambda lib: scaled_backward(lib)[0].update(),
        lambda lib: lib.amp.GradScaler.step(*scaled_backward(lib, "float16")[:2]),
    ],
)
def test_bad_input(body):
    fail_alike(body)


def test_an_optimizer_that_unscales_by_itself():
    def body(lib):
        seen, weight, scaler = [], lib.ones(1, requires_grad=True), lib.GradScaler("cpu", init_scale=4)

        class Fused(lib.optim.SGD):
            _step_supports_amp_scaling = True

            def step(self):
                seen.append((self.grad_scale and float(self.grad_scale), float(self.found_inf), weight.grad.item()))

        optimizer = Fused([weight])
        for factor, unscales in ((3, False), (float("inf"), False), (3, True)):
            optimizer.zero_grad()
            scaler.scale(weight * factor).backward()
            if unscales:
                scaler.unscale_(optimizer)
            scaler.step(optimizer), scaler.update()
        return seen, scaler.get_scale(), hasattr(optimizer, "found_inf")

    agree(body, executors=("cold",))
