import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest

import clorch
from clorch.utils.data import DataLoader, TensorDataset, get_worker_info
from tests.oracle import agree


class Computed:
    def __init__(self, function, length=6):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.function(index)


@pytest.fixture(autouse=True)
def no_process_left():
    yield
    assert multiprocessing.active_children() == []


@pytest.mark.parametrize("persistent", [False, True])
def test_order_and_seeds_match(persistent):
    def body(lib):
        def draw(index):
            info = lib.utils.data.get_worker_info()
            return index, info.id, info.seed, lib.rand(2), random.random(), np.random.rand(), info.dataset.mark

        def mark(worker):
            lib.utils.data.get_worker_info().dataset.mark = worker + 10

        options = {"num_workers": 2, "persistent_workers": persistent, "worker_init_fn": mark}
        loader = lib.utils.data.DataLoader(Computed(draw, 11), 2, True, **options)
        return [list(loader), next(iter(loader)), list(loader), lib.rand(1)]

    agree(body, executors=["cold"])


def test_uneven_streams_interleave_as_in_pytorch():
    def body(lib):
        class Stream(lib.utils.data.IterableDataset):
            def __iter__(self):
                worker = lib.utils.data.get_worker_info().id
                return iter(range(100 * worker, 100 * worker + [9, 0, 4][worker]))

        loader = lib.utils.data.DataLoader(Stream(), 2, num_workers=3, persistent_workers=True)
        return list(loader), list(loader)

    agree(body, executors=["cold"])


def test_forking_after_xla_has_started():
    with clorch.executor("hot"):
        computed = clorch.arange(4.0) * 2
        computed.tolist()
    pending = clorch.ones(300, 300).sum(0)[:4] + computed
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        batches = list(DataLoader(Computed(lambda i: computed[i] + pending[i], 4), 4, num_workers=1))
    assert (batches[0].tolist(), seen) == ([300, 304, 308, 312], [])


def test_spawn():
    dataset = TensorDataset(clorch.arange(4), clorch.zeros(4).share_memory_())
    loader = DataLoader(dataset, 2, num_workers=1, multiprocessing_context="spawn", persistent_workers=True)
    assert [batch.tolist() for batch, _ in loader] == [[0, 1], [2, 3]]
    dataset.tensors[1].add_(1)
    assert [shared.tolist() for _, shared in loader] == [[1, 1], [1, 1]]


def test_forked_workers_write_to_shared_memory():
    shared, private = (clorch.arange(6.0).view(3, 2).t() * 2).share_memory_(), clorch.zeros(2)
    list(DataLoader(Computed(lambda i: (shared[i].add_(1), private[i].add_(1)), 2), num_workers=2))
    assert (shared.tolist(), private.tolist()) == ([[1, 5, 9], [3, 7, 11]], [0, 0])
    assert (shared.is_shared(), private.is_shared(), clorch.empty(0).share_memory_().is_shared()) == (True, False, True)


def test_large_requests_and_answers_do_not_block_each_other():
    dataset = TensorDataset(clorch.arange(400_000))
    batches = [batch for (batch,) in DataLoader(dataset, 100_000, num_workers=1, timeout=60)]
    assert clorch.cat(batches).tolist() == list(range(400_000))


def test_a_batch_is_a_snapshot_of_its_own_window():
    table, scratch = clorch.arange(1000.0).view(10, 100), np.zeros(2)

    def item(index):
        scratch[:] = index
        return table[:, index], table[index], clorch.from_numpy(scratch), scratch

    for index, batch in enumerate(list(DataLoader(Computed(item, 3), None, num_workers=1, collate_fn=tuple))):
        assert [part[1].item() for part in batch] == [100 + index, 100 * index + 1, index, index]
        assert batch[0].untyped_storage().nbytes() == 40
        assert batch[1].add_(1)[0].item() == 100 * index + 1


def test_out_of_order_delivery_passes_a_slow_batch():
    released = multiprocessing.Event()
    found = []
    for index in DataLoader(
        Computed(lambda i: i if i or released.wait(60) else -1), None, num_workers=2, in_order=False
    ):
        found.append(index)
        released.set()
    assert (found[0], sorted(found)) == (1, list(range(6)))


def test_an_exception_keeps_its_type_and_the_loop_can_go_on():
    batches = iter(DataLoader(Computed(lambda i: {0: 5, 2: 7}[i], 3), None, num_workers=2))
    assert next(batches) == 5
    with pytest.raises(KeyError, match=r"worker process 1\.\nOriginal Traceback"):
        next(batches)
    assert list(batches) == [7]


@pytest.mark.parametrize(
    ("function", "options", "error", "cause"),
    [
        (lambda i: os._exit(3), {}, RuntimeError, "exited unexpectedly .exit code 3"),
        (lambda i: os.kill(os.getpid(), signal.SIGKILL), {}, RuntimeError, "killed by signal"),
        (lambda i: time.sleep(60) if i == 0 else os._exit(1), {}, RuntimeError, "exited unexpectedly"),
        (lambda i: time.sleep(60), {"timeout": 0.1}, RuntimeError, "timed out after 0.1"),
        (lambda i: b"\xff".decode(), {}, RuntimeError, "Caught UnicodeDecodeError"),
        (lambda i: (x for x in ()), {}, TypeError, "cannot pickle"),
        (lambda i: clorch.ones(1, requires_grad=True) * 2, {}, RuntimeError, "detach"),
        (int, {"worker_init_fn": lambda worker: 1 / 0}, ZeroDivisionError, "worker process 0"),
    ],
)
def test_a_failing_worker_gives_an_error(function, options, error, cause):
    with pytest.raises(error, match=cause):
        list(DataLoader(Computed(function), None, num_workers=2, **options))


def test_a_death_is_seen_while_the_workers_own_child_lives():
    reading, writing = os.pipe()

    def fork_and_die(index):
        if os.fork() == 0:
            os.close(writing)
            os.read(reading, 1)
        os._exit(1)

    with open(reading), open(writing, "w"), pytest.raises(RuntimeError, match="exit code 1"):
        list(DataLoader(Computed(fork_and_die), None, num_workers=1, timeout=60))


def test_persistent_workers_are_reused_and_replaced_when_lost():
    loader = DataLoader(Computed(lambda i: os.getpid(), 1), None, num_workers=1, persistent_workers=True)
    (worker,) = loader
    assert (list(loader), get_worker_info()) == ([worker], None)
    os.kill(worker, signal.SIGKILL)
    with pytest.raises(RuntimeError, match="exited unexpectedly"):
        list(loader)
    assert list(loader) != [worker]


def test_workers_end_with_a_killed_parent():
    script = """
import os, time, clorch
batches = iter(clorch.utils.data.DataLoader([0, 0, 600, 600], None, num_workers=2, collate_fn=time.sleep))
print(next(batches), next(batches), flush=True)
os.kill(os.getpid(), 9)
"""
    # The output ends only when every process that inherited it has gone.
    assert subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, timeout=120).stdout == b"None None\n"


def test_more_workers_than_cores_are_warned_of():
    with pytest.warns(UserWarning, match="1000 workers"):
        DataLoader([1], num_workers=1000)


def test_a_stream_that_outruns_its_length_is_warned_of():
    class Stream(clorch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(2))

        def __len__(self):
            return 2

    loader = DataLoader(Stream(), num_workers=2)
    with pytest.warns(UserWarning, match="length as 2") as caught:
        assert (len(loader), sum(1 for _ in loader)) == (2, 4)
    assert sum("length as" in str(each.message) for each in caught) == 2


def test_sparse_tensors_leave_a_worker_but_are_not_collated():
    samples = [clorch.eye(2).to_sparse()]
    (received,) = DataLoader(samples, batch_size=None, num_workers=1)
    assert received.is_sparse and received.to_dense().equal(clorch.eye(2))
    with pytest.raises(RuntimeError, match="sparse"):
        list(DataLoader(samples))


def test_a_wrapped_exception_is_raised_again_as_its_type():
    wrapper = clorch._utils.ExceptionWrapper((KeyError, KeyError("lost"), None), "in a thread")
    with pytest.raises(KeyError, match="Caught KeyError in a thread"):
        pickle.loads(pickle.dumps(wrapper)).reraise()
