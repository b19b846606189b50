"""The profiler, timers and the error log."""

import gzip
import inspect
import itertools
import json
import threading

import pytest

import clorch as torch
from clorch import nn
from clorch.profiler import ErrorLog, Timers, profile, record_function
from tests.oracle import agree, fail_alike
from tests.training import Trainer, pending, program_runs


def this_line():
    return inspect.currentframe().f_back.f_lineno


def test_schedules_are_pytorchs():
    def body(lib):
        names = ("wait", "warmup", "active", "repeat", "skip_first", "skip_first_wait")
        choices = itertools.product((0, 2), (1, 2), (1, 3), (0, 2), (0, 3), (0, 1))
        schedules = [lib.profiler.schedule(**dict(zip(names, choice, strict=True))) for choice in choices]
        return [[schedule(step).name for step in range(20)] for schedule in schedules]

    agree(body, executors=["cold"])
    fail_alike(lambda lib: lib.profiler.schedule(wait=0, warmup=1, active=0))


def test_cycles_are_pytorchs():
    def body(lib):
        cycles = []

        def ready(profiler):
            counts = {event.key: event.count for event in profiler.key_averages()}
            cycles.append((profiler.step_num, [counts[key] for key in ("ProfilerStep*", "block", "aten::sin")]))

        schedule = lib.profiler.schedule(wait=1, warmup=1, active=2)
        with lib.profiler.profile(schedule=schedule, on_trace_ready=ready) as profiler:
            for step in range(7):
                with lib.profiler.record_function("block"):
                    for _ in range(step):
                        lib.ones(1).sin()
                profiler.step()
        return cycles

    agree(body, executors=["cold"])


def test_profiling_changes_neither_programs_nor_results():
    def train():
        torch.kernel_cache.clear()
        trainer = Trainer()
        return [trainer.step().item() for _ in range(7)], torch.kernel_cache.stats().count, program_runs()

    members = dict(vars(torch.Tensor))
    with profile(record_shapes=True, with_stack=True, profile_memory=True, with_flops=True) as profiler:
        assert not torch.overrides.has_torch_function((torch.ones(1),))
        profiled = train()
    assert dict(vars(torch.Tensor)) == members
    assert profiled == train()
    deeds = [event.name.partition(": ")[2] for event in profiler.events() if event.category == "program"]
    assert (deeds.count("compile"), deeds.count("run")) == profiled[1:] and "run op by op" in deeds


def test_events_and_table():
    layer, batch = nn.Linear(3, 5), torch.ones(2, 3)
    torch.synchronize()
    with profile(record_shapes=True, with_stack=True, profile_memory=True, with_flops=True) as profiler:
        with record_function("model"):
            output = layer(batch)
            output.tolist()
        _unread = output + 1
    model, linear, read, run, add = profiler.events()
    assert (linear.name, linear.input_shapes, linear.flops) == ("aten::linear", [[2, 3], [5, 3], [5]], 60)
    assert (model.cpu_children, run.cpu_parent, add.name) == ([linear, read], read, "aten::add")
    assert model.cpu_memory_usage == 40 and f"test_profiler.py({this_line() - 6})" in linear.stack[0]
    assert read.self_cpu_time_total == pytest.approx(read.cpu_time_total - run.cpu_time_total)
    assert profiler.events().self_cpu_time_total == pytest.approx(model.cpu_time_total + add.cpu_time_total)
    lines = profiler.key_averages(group_by_input_shape=True).table(sort_by="flops", row_limit=1).splitlines()
    assert lines[2].startswith("aten::linear") and "[[2, 3], [5, 3], [5]]" in lines[2]
    assert lines[3].startswith("Self CPU time total") and lines[4].startswith("1 kernels had not run")


def test_a_gpus_programs_have_device_time(gpu, tmp_path):
    handler = torch.profiler.tensorboard_trace_handler(str(tmp_path), "worker", use_gzip=True)
    with torch.executor("hot"), profile(on_trace_ready=handler) as profiler, record_function("block"):
        torch.ones(2, device="cuda").tolist()
    first = profiler.key_averages().table(sort_by="self_cuda_time_total").splitlines()[2]
    assert "kernels): run " in first and profiler.events()[0].device_time_total > 0
    trace = json.loads(gzip.decompress(next(tmp_path.glob("worker.*.json.gz")).read_bytes()))
    assert [entry["name"] for entry in trace["traceEvents"]] == [event.name for event in profiler.events()]


def test_the_older_profiler_and_one_at_a_time():
    @torch.autograd.profiler.record_function("recursive")
    def count_down(n):
        return n and count_down(n - 1)

    with torch.autograd.profiler.profile(enabled=False) as nothing, torch.autograd.profiler.profile() as profiler:
        with pytest.raises(RuntimeError, match="already"):
            profile().start()
        count_down(2)
    assert nothing is None and [(each.key, each.count) for each in profiler.key_averages()] == [("recursive", 3)]
    assert profiler.function_events[2].cpu_parent is profiler.function_events[1] and "recursive" in str(profiler)


def test_timers_include_their_blocks_work_and_no_other():
    timers, earlier = Timers(), pending(torch.ones(1))
    for _ in range(2):
        with timers("step"):
            assert earlier._storage.is_on_host()
            result = pending(earlier)
        assert result._storage.is_on_host()
    step = timers["step"]
    assert (step.calls, step.total) == (2, pytest.approx(step.shortest + step.longest))
    assert timers.report().splitlines()[2].split()[:2] == ["step", "2"]


def test_the_log_has_each_error_once_with_the_users_line(gpu):
    class Model(nn.Module):
        def forward(self, x):
            return x @ x if x.ndim else {}["the user's own error"]

    line, hooked = this_line() - 2, []
    failing = [
        lambda: Model()(torch.ones(2, 3)),
        lambda: Model()(torch.ones(())),
        lambda: torch.optim.SGD([]),
        lambda: torch.executor("warm").__enter__(),
        lambda: torch.ones(3, device="cuda")[(torch.ones(1, device="cuda") * 3).long()],
    ]
    with ErrorLog(hooked.append, keep=3) as log:
        list(torch.utils.data.DataLoader([1, 2]))
        for fail in failing:
            with pytest.raises(Exception):  # noqa: B017
                fail()
                torch.synchronize()
    with pytest.raises(ValueError):
        failing[2]()
    assert [(each.kind, each.filename, each.lineno - line, each.is_late) for each in hooked] == [
        (RuntimeError, __file__, 0, False),
        (ValueError, __file__, 6, False),
        (ValueError, __file__, 7, False),
        (IndexError, __file__, 8, True),
    ]
    assert list(log.entries) == hooked[1:] and "empty parameter list" in hooked[1].message


def test_the_log_covers_new_threads_and_survives_its_hook():
    def fail():
        with pytest.raises(RuntimeError, match="negative"):
            torch.ones(-1)

    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"), ErrorLog(lambda entry: 1 / 0) as log:
        thread = threading.Thread(target=fail)
        thread.start()
        thread.join()
        fail()
    assert len(log.entries) == 2
