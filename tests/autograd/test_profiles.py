"""The names of `autograd.profiler`."""

import contextlib
import importlib
import sqlite3

import pytest

import clorch
from tests.oracle import agree

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_profile_joins_each_node_to_its_op(tmp_path):
    x = clorch.ones(2, requires_grad=True)
    with clorch.autograd.profiler.profile(with_stack=True, use_kineto=clorch.autograd.kineto_available()) as profile:
        assert clorch.autograd._profiler_enabled()
        (x / 2).sum().backward()
    events = {event.name: event for event in profile.function_events}
    assert events["aten::div"].sequence_nr == events["DivBackward0"].sequence_nr >= 0
    assert events["DivBackward0"].cpu_parent.name == "autograd::engine::evaluate_function: DivBackward0"
    profile.export_stacks(tmp_path / "stacks")
    assert "test_a_profile_joins_each_node_to_its_op " in (tmp_path / "stacks").read_text()


def test_events_made_by_hand_add_up():
    def body(lib):
        util = importlib.import_module(f"{lib.__name__}.autograd.profiler_util")
        total, first = util.FunctionEventAvg(), util.FunctionEvent(0, "op", 0, 10, 15)
        total.add(first).add(util.FunctionEvent(id=1, name="op", thread=0, start_us=20, end_us=30))
        return total.key, total.count, total.cpu_time, first.time_range.elapsed_us()

    agree(body, executors=("cold",))


def test_steps_follow_the_furthest_requester():
    def body(lib):
        tracker = lib.autograd.profiler.KinetoStepTracker
        start = tracker.current_step()
        tracker.init_step_count("second")
        steps = [tracker.increment_step(name) - start for name in ("first", "first", "second")]
        return steps, [tracker.erase_step_count(name) for name in ("first", "second", "second")]

    agree(body, executors=("cold",))


def test_an_nvprof_database_gives_ranges_and_their_kernels(tmp_path):
    with contextlib.closing(sqlite3.connect(path := tmp_path / "trace")) as database:
        database.executescript("""
            CREATE TABLE StringTable (_id_, value);
            INSERT INTO StringTable VALUES (1, 'range'), (2, 'kernel one');
            CREATE TABLE CUPTI_ACTIVITY_KIND_MARKER (id, name, timestamp);
            INSERT INTO CUPTI_ACTIVITY_KIND_MARKER VALUES (7, 1, 100), (7, 0, 200);
            CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (_id_, cbid, start, end, correlationId);
            INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (1, 211, 110, 120, 3), (2, 211, 300, 310, 4);
            CREATE TABLE CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL (name, start, end, correlationId);
            INSERT INTO CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL VALUES (2, 130, 170, 3), (2, 320, 330, 4);
        """)
    (event,) = clorch.autograd.profiler.load_nvprof(path)
    assert (event.id, event.name, event.cpu_time_total, event.kernels) == (7, "range", 100, [("kernel one", 0, 40)])
