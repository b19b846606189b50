import math

import pytest

from tests.oracle import agree, fail_alike, sample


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
