"""Each collective gives what PyTorch's gloo backend gives."""

from datetime import timedelta

import pytest

import clorch
import clorch.distributed as dist
from tests.distributed.jobs import PROGRAMS, finish, free_port, saved, start


@pytest.mark.parametrize("size", [pytest.param(2, marks=pytest.mark.long), 3])
def test_collectives_agree_with_pytorch(size, tmp_path):
    results = []
    for name, python in (("clorch", ["-m", "clorch"]), ("torch", [])):
        (tmp_path / name).mkdir()
        finish(start(*python, PROGRAMS / "forked.py", size, free_port(), PROGRAMS / "collectives.py", tmp_path / name))
        results.append(saved(tmp_path / name, size))
    for ours, theirs in zip(*results, strict=True):
        assert list(ours) == list(theirs)
        assert {name: (ours[name], theirs[name]) for name in ours if ours[name] != theirs[name]} == {}


@pytest.fixture
def alone():
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{free_port()}", timedelta(seconds=60), world_size=1, rank=0)
    yield
    dist.destroy_process_group()


def test_a_group_of_one(alone):
    x, gathered = clorch.arange(3.0), [None]
    dist.all_reduce(x, dist.ReduceOp.PREMUL_SUM(2.0))
    dist.all_gather_object(gathered, "a")
    assert (x.tolist(), gathered, dist.new_subgroups(1)[0].size()) == ([0, 2, 4], ["a"], 1)


@pytest.mark.parametrize(
    ("result", "message"),
    [(None, "must return a torch.futures.Future"), ([1], "not list"), (clorch.ones(2), "one of 2")],
)
def test_a_bad_communication_hook_is_refused(result, message, alone):
    model, future = clorch.nn.parallel.DistributedDataParallel(clorch.nn.Linear(2, 1)), clorch.futures.Future()
    future.set_result(result)
    with pytest.raises(TypeError, match="is a function"):
        model.register_comm_hook(None, future)
    model.register_comm_hook(None, lambda state, bucket: None if result is None else future)
    with pytest.raises(RuntimeError, match="already"):
        model.register_comm_hook(None, print)
    with pytest.raises(RuntimeError, match=message):
        model(clorch.ones(2)).backward()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "needs the environment variable RANK"),
        ({"backend": "mpi"}, ValueError, "not 'mpi'"),
        ({"timeout": 3}, TypeError, "timedelta"),
        ({"init_method": "etcd://rendezvous"}, RuntimeError, "Use env://"),
        ({"init_method": "file:///rendezvous"}, ValueError, "needs a path, a rank and a world size"),
        ({"init_method": "env://", "store": dist.HashStore()}, AssertionError, "not both"),
        ({"store": dist.HashStore()}, AssertionError, "give `rank` and `world_size`"),
        ({"store": {}, "rank": 0, "world_size": 1}, TypeError, "is a torch.distributed.Store"),
        ({"init_method": "tcp://127.0.0.1"}, ValueError, "needs a host, a port"),
        ({"init_method": "tcp://127.0.0.1:1", "rank": 2, "world_size": 2}, ValueError, "less than the world size"),
    ],
)
def test_a_bad_start_is_refused(arguments, error, message, monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(error, match=message):
        dist.init_process_group(**arguments)
    assert not dist.is_initialized()
