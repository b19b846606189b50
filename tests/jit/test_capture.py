"""`clorch.jit` gives what the plain function gives, without running its Python."""

import inspect

import numpy as np
import pytest

import clorch as torch
from clorch import nn
from clorch.jit import CaptureError
from clorch.nn import functional as F
from clorch.utils.checkpoint import checkpoint_module

CALLS = 6


def both(scenario, calls=CALLS, **tolerances):
    """`scenario(wrap)` returns a step to call with a call's number, and a function that gives the final state."""
    outcomes, runs = [], []

    def counted(wrapper):
        def wrap(function):
            def step(*args, **kwargs):
                runs.append(wrapper)
                return function(*args, **kwargs)

            step.__wrapped__ = function
            return wrapper(step)

        return wrap

    for wrapper in (lambda function: function, torch.jit):
        torch.manual_seed(0)
        call, state = scenario(counted(wrapper))
        outcomes.append(([call(number) for number in range(calls)], state(), torch.rand(2)))
    torch.testing.assert_close(outcomes[1], outcomes[0], check_device=False, **tolerances)
    return runs.count(torch.jit)


def training(make_optimizer, *, schedule=None, device="cpu", prepare=lambda model: model, between=None):
    def scenario(wrap):
        model = nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 3))
        model = prepare(model.to(device))
        optimizer = make_optimizer(model)
        scheduler = schedule and schedule(optimizer)

        @wrap
        def step(x, y):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x.to(device)), y.view(-1).to(device))
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            if scheduler:
                scheduler.step()
            return {"loss": loss}

        def call(number):
            if between:
                between(number, model, optimizer)
            return step(torch.randn(6, 4), torch.randint(3, (2, 3)))

        return call, lambda: (model.state_dict(), optimizer.state_dict()["state"], [p.grad for p in model.parameters()])

    return scenario


def adam(model):
    return torch.optim.AdamW(model.parameters(), 0.01)


def one_cycle(optimizer):
    return torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=20)


def test_a_training_step_runs_its_python_three_times_and_compiles_once():
    torch.kernel_cache.clear()
    call, _ = training(adam, schedule=one_cycle)(torch.jit)
    losses = [call(number)["loss"].item() for number in range(8)]
    assert (len(set(losses)), torch.kernel_cache.stats().misses, torch.kernel_cache.stats().hits) == (8, 1, 5)
    assert both(training(adam, schedule=one_cycle), calls=12) == 3


RULES = [
    "ASGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "Adamax",
    "Muon",
    "NAdam",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SGD",
]


@pytest.mark.parametrize("name", RULES)
def test_every_optimizer_follows_its_schedule(name):
    def make(model):
        kind = getattr(torch.optim, name)
        options = {"momentum": 0.9} if "momentum" in inspect.signature(kind).parameters else {}
        return kind([model[0].weight, model[3].weight], lr=0.01, **options)

    with torch.executor("cold"):
        halving = lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)  # noqa: E731
        assert both(training(make, schedule=halving), calls=9) == 3


def test_optax_and_checkpoints_replay():
    import optax

    transformation = optax.adam(0.01)
    scenario = training(lambda m: torch.optim.Optax(m.parameters(), transformation), prepare=checkpoint_module)
    assert both(scenario) == 3


def test_another_device_replays(gpu):
    with torch.executor("hot"):
        assert (
            both(
                training(adam, device="cuda", prepare=lambda model: nn.Sequential(model[0], model[2], model[3])),
                calls=7,
            )
            < 6
        )


def test_a_grad_scaler_replays():
    def scenario(wrap):
        model, scaler = nn.Linear(2, 1), torch.GradScaler("cpu", growth_interval=2)
        optimizer = adam(model)

        @wrap
        def step(x):
            optimizer.zero_grad()
            scaler.scale(model(x).sum()).backward()
            scaler.step(optimizer)
            scaler.update()

        return lambda n: step(torch.randn(2) / (n != 5)), lambda: (model.state_dict(), scaler.get_scale())

    assert both(scenario, calls=8) == 3


CHANGES = {
    "eval": lambda model, optimizer: model.eval(),
    "attribute": lambda model, optimizer: setattr(model[2], "p", 0.6),
    "frozen": lambda model, optimizer: model[0].requires_grad_(False),
    "new data": lambda model, optimizer: setattr(model[0].weight, "data", torch.ones(8, 4).tril()),
    "written": lambda model, optimizer: model[0].weight.data.mul_(2),
    "option": lambda model, optimizer: optimizer.param_groups[0].update(weight_decay=0.5),
    "rate": lambda model, optimizer: optimizer.param_groups[0].update(lr=0.5),
    "new state": lambda model, optimizer: optimizer.state.clear(),
    "no gradients": lambda model, optimizer: optimizer.zero_grad(),
    "one steps alone": lambda model, optimizer: (setattr(model[0].weight, "grad", None), optimizer.step()),
    "hook": lambda model, optimizer: model[3].register_forward_hook(lambda module, args, result: result * 2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changes_between_calls_take_effect(change):
    def between(number, model, optimizer):
        if number == 4:
            CHANGES[change](model, optimizer)

    with torch.executor("cold"):
        assert both(training(adam, between=between), calls=11) < 9


def test_gradients_accumulate_and_arguments_are_written():
    def scenario(wrap):
        weight, total, history = nn.Parameter(torch.ones(3)), torch.zeros(2, 3), np.zeros(3, np.float32)
        shared = torch.from_numpy(history)

        @wrap
        def step(x, into, scale):
            (weight * x).sum().backward()
            into.add_(x * scale)
            shared.add_(x)
            return torch.zeros(3).add_(x), x, scale == "label"

        def call(number):
            history[0] = number
            return step(torch.randn(3), total[number % 2], scale=2)

        return call, lambda: (weight.grad, total, history)

    assert both(scenario) == 3


def test_an_argument_that_shares_memory_with_what_is_written():
    def scenario(wrap):
        total = torch.ones(2)
        step = wrap(lambda x: total.add_(1) * x)
        return lambda number: step(total[:] if number % 3 == 1 else torch.ones(2)).clone(), lambda: total

    both(scenario, calls=9)


def test_a_variable_that_is_rebound_is_seen():
    def scenario(wrap):
        scale = 1
        step = wrap(lambda x: x * scale)

        def call(number):
            nonlocal scale
            scale = 1 + number // 4
            return step(torch.ones(2))

        return call, tuple

    assert both(scenario, calls=8) == 5


def test_a_function_that_never_replays_stays_right_and_warns():
    class Counting(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            self.last = x * self.calls
            return self.last + 1

    model = Counting()
    step = torch.jit(model)
    with pytest.warns(UserWarning, match="attribute of Counting"), torch.executor("cold"):
        found = [(step(torch.ones(1)).item(), model.last.item()) for _ in range(40)]
    assert found == [(number + 1, number) for number in range(1, 41)]


def refusals():
    counter, kept, weight = iter(range(99)), [], nn.Parameter(torch.ones(2))
    optimizer = torch.optim.SGD([weight])
    return {
        "reads a tensor": lambda x: x * x.sum().item(),
        "reads a tensor's value": lambda x: x[x > 0],
        "reads a tensor's value, as": lambda x: x * weight.tolist()[0],
        "number that changes": lambda x: x * next(counter),
        "data that changes": lambda x: x * torch.tensor([next(counter), 1]),
        "other ops": lambda x: x.sin() if next(counter) % 2 else x.cos(),
        "that it keeps": lambda x: kept.append(x * 2),
        "Python value that changes": lambda x: next(counter),
        "generator's state": lambda x: torch.get_rng_state(),
        "optimizer's options": lambda x: (optimizer.param_groups[0].update(lr=next(counter)), optimizer.step()),
    }


@pytest.mark.parametrize("reason", refusals())
def test_what_cannot_be_repeated_is_refused_with_its_line(reason):
    function = refusals()[reason]
    step = torch.jit(function)
    with pytest.raises(CaptureError, match=reason) as raised:
        for _ in range(3):
            step(torch.ones(2))
    assert f'{__file__}", line {function.__code__.co_firstlineno},' in str(raised.value)


def test_a_refused_call_changes_nothing():
    weight, total = nn.Parameter(torch.ones(2)), torch.zeros(2)

    @torch.jit
    def step():
        total.add_(torch.rand(2))
        weight.sum().backward()
        print(total)

    step()
    before = total.clone(), weight.grad.clone(), torch.get_rng_state()
    with pytest.raises(CaptureError):
        step()
    torch.testing.assert_close((total, weight.grad, torch.get_rng_state()), before)


def looking_up(dtype):
    table, total = torch.arange(4.0), torch.zeros(2)
    step = torch.jit(lambda x: total.add_(table[x.long().view(-1)]))
    for _ in range(4):
        step(torch.tensor([[0, 1]], dtype=dtype))
    with pytest.raises(IndexError, match=r"(?s)index 9 .*test_capture"):
        step(torch.tensor([[0, 9]], dtype=dtype))
    return table, total


def test_a_bad_index_among_the_arguments_is_refused_before_anything_is_written():
    assert looking_up(torch.int64)[1].tolist() == [0, 4]


def test_a_bad_index_that_the_program_computes_makes_what_it_wrote_unusable():
    table, total = looking_up(torch.float32)
    with pytest.raises(RuntimeError, match=r"has no value.*index 9"):
        total.tolist()
    assert total.copy_(table[2:]).tolist() == [2, 3]


def test_results_and_arguments_carry_no_graph():
    step = torch.jit(nn.Linear(2, 1))
    for _ in range(4):
        with pytest.raises(RuntimeError, match="keeps no graph"):
            step(torch.ones(2)).backward()
    with pytest.raises(CaptureError, match="Parameter"):
        step(torch.ones(2, requires_grad=True))
    with pytest.raises(TypeError, match="ndarray"):
        step(np.ones(2))
