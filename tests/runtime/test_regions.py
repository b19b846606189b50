"""What repeats within a program is compiled once, and running it in regions changes no result."""

import os
import random
import signal

import pytest

import clorch as torch
from clorch import kernel_cache, nn
from clorch._runtime.execute import earning, policy, regions, running
from clorch._runtime.ir.program import parts


@pytest.fixture
def regions_of_steps(monkeypatch):
    """The distinct regions that a function's long programs are cut into. Nothing is compiled."""
    found = set()

    def note(program, *context):
        if len(program.steps) > 100:
            found.update(part.program for part in parts(program, regions.repeating_cuts(program)))
        return earning.COLD

    def of(function, *arguments):
        found.clear()
        function(*arguments)
        torch.synchronize()
        return set(found)

    monkeypatch.setattr(policy, "course_of", note)
    return of


def work_in(programs):
    return sum(len(step) for program in programs for step in program.steps)


def deep_step(layers):
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.LayerNorm(6), nn.Linear(6, 9), nn.GELU(), nn.Linear(9, 6)) for _ in range(layers)]
    model, states = nn.ModuleList(blocks), torch.randn(4, 6)
    optimizer = torch.optim.AdamW(model.parameters())
    for block in blocks:
        states = states + block(states)
    states.square().mean().backward()
    optimizer.step()
    return states.tolist(), blocks[0][1].weight.tolist()


def recurrence(turns):
    torch.manual_seed(0)
    cell, state, states = nn.GRUCell(2, 3), None, []
    for piece in torch.randn(turns, 4, 2):
        state = cell(piece, state)
        states.append(state * 2)
    sum(states).sum().backward()
    return state.tolist(), cell.weight_hh.grad.tolist()


@pytest.mark.parametrize(("job", "size"), [(deep_step, 100), (recurrence, 150)])
def test_ten_times_the_depth_or_the_turns_leaves_little_more_to_compile(regions_of_steps, job, size):
    assert work_in(regions_of_steps(job, 10 * size)) < 3 * work_in(regions_of_steps(job, size))


def test_small_step_stays_whole(regions_of_steps):
    assert len(regions_of_steps(deep_step, 10)) == 1


def test_no_region_is_long_even_if_nothing_repeats(regions_of_steps):
    def wander():
        choices, x = random.Random(0), torch.ones(3, requires_grad=True)
        for _ in range(3000):
            x = choices.choice([torch.sin, torch.cos, torch.tanh, torch.sigmoid])(x)
        x.tolist()

    lengths = [len(program.steps) for program in regions_of_steps(wander)]
    assert sum(lengths) == 3000 and max(lengths) <= 512


def test_loop_has_the_same_regions_wherever_a_segment_cuts_it(regions_of_steps):
    def loop(skipped):
        x, ops = torch.ones(3, requires_grad=True), [torch.sin, torch.cos, torch.tanh, torch.sigmoid, torch.exp] * 100
        for op in ops[skipped:]:
            x = op(x).detach().requires_grad_()
        x.tolist()

    assert set.intersection(*(regions_of_steps(loop, skipped) for skipped in range(5)))


@pytest.mark.parametrize(("job", "size"), [(deep_step, 34), (recurrence, 60)])
def test_regions_give_the_results_of_running_cold(job, size):
    kernel_cache.clear()
    with torch.executor("hot"):
        found = job(size)
    stats = kernel_cache.stats()
    assert stats.hits > stats.misses / 2 and stats.misses > 2
    with torch.executor("cold"):
        torch.testing.assert_close(found, job(size), rtol=1e-4, atol=1e-4)


def random_steps(seed):
    """Writes, views, results that die, numbers, and an update in place, on arrays large enough to be overwritten."""
    choices = random.Random(seed)
    torch.manual_seed(seed)
    weight = torch.randn(100, 100, requires_grad=True)
    optimizer, kept = torch.optim.SGD([weight], lr=0.1, momentum=0.5), []
    for _ in range(3):
        values = [weight * 1, weight.t() * 0.5]
        for _ in range(30):
            x, y, kind = choices.choice(values), choices.choice(values), choices.randrange(5)
            if kind == 0:
                values.append(x.clone())
                values[-1][choices.randrange(100)] = y[3]
            elif kind == 1:
                values.append(x.index_add(0, torch.tensor([choices.randrange(100)]), y[:1]))
            elif kind == 2:
                kept.append(weight.detach().clone() if choices.random() < 0.3 else x.detach())
            else:
                values.append((x * choices.random() + y.t()).tanh())
        optimizer.zero_grad()
        sum(values[-3:]).square().mean().backward()
        optimizer.step()
    return [each.sum().item() for each in (weight, *kept)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("CLORCH_TEST_PROGRAMS", 300)) // 100))
def test_any_division_between_the_executors_gives_the_same_results(seed, monkeypatch):
    choices = random.Random(seed)

    def divided(program, *context, depth=0):
        count = len(program.steps)
        pieces = parts(program, sorted({0, count, *choices.choices(range(count), k=3)}))
        own = [
            divided(piece.program, depth=1) if not depth and choices.random() < 0.3 else choices.random() < 0.2
            for piece in pieces
        ]
        return earning.Course(own, pieces)

    with torch.executor("cold"):
        expected = random_steps(seed)
    monkeypatch.setattr(policy, "course_of", divided)
    assert random_steps(seed) == pytest.approx(expected, rel=1e-4, abs=1e-2)


@pytest.mark.parametrize("at", [0, -2])
def test_interrupt_between_regions_loses_nothing(at, monkeypatch):
    def step(disturb):
        torch.manual_seed(0)
        weights = [torch.randn(100, 100, requires_grad=True) for _ in range(2)]
        optimizer = torch.optim.SGD([{"params": [weight]} for weight in weights], lr=1.0, momentum=0.5)
        (weights[0] * weights[1]).sum().backward()
        disturb(optimizer.step)
        return [weight.tolist() for weight in weights]

    def one_step_each(program, *context):
        pieces = parts(program, range(len(program.steps) + 1))
        marked.append(pieces[at].program)
        return earning.Course([False] * len(pieces), pieces)

    def run_then_interrupt(program, *arguments):
        run(program, *arguments)
        if program is marked[0]:
            signal.raise_signal(signal.SIGINT)

    def interrupted(update):
        inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(policy, "course_of", one_step_each)
            patch.setattr(running, "run", run_then_interrupt)
            update()
        signal.signal(signal.SIGINT, inherited)

    marked, run = [], running.run
    assert step(interrupted) == step(lambda update: update())
