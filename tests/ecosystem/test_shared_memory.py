"""Tensors that travel between processes."""

import gc
import os
from multiprocessing.reduction import ForkingPickler

import pytest

import clorch
from clorch import multiprocessing
from clorch._runtime.execute import cold
from clorch.storage import _shared_memory
from tests.processes import run_clorch

SCRIPT = """
import os, torch, torch.multiprocessing as mp

def serve(model, inbox, outbox):
    view, whole = inbox.get()
    view.fill_(7)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.125)
    for step in range(6):
        optimizer.zero_grad()
        model(torch.ones(1, 2)).sum().backward()
        optimizer.step()
    outbox.put(whole * 2)
    inbox.get()

def holders(tensor):
    return os.stat(torch.storage._shared_memory._files[tensor._storage]).st_nlink

if __name__ == "__main__":
    for method, strategy in (("fork", "file_descriptor"), ("forkserver", "file_system")):
        mp.set_sharing_strategy(strategy)
        context, model, whole = mp.get_context(method), torch.nn.Linear(2, 1), torch.arange(4.0)
        torch.nn.init.zeros_(model.weight)
        inbox, outbox = context.Queue(), context.Queue()
        child = context.Process(target=serve, args=(model.share_memory(), inbox, outbox))
        child.start()
        inbox.put((whole[::2], whole))
        answer = outbox.get(timeout=120)
        inbox.put(None)
        child.join()
        print(child.exitcode, whole.tolist(), answer.tolist(), answer.is_shared(), model.weight.tolist())
    print(holders(model.weight), holders(whole))
"""


def sent(thing):
    return ForkingPickler.loads(ForkingPickler.dumps(thing))


@pytest.fixture(params=["file_descriptor", "file_system"])
def strategy(request, monkeypatch):
    monkeypatch.setattr(_shared_memory, "strategy", _shared_memory.strategy)
    multiprocessing.set_sharing_strategy(request.param)


def test_queues_share_and_hogwild_trains_the_parents_model(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    expected = "0 [7.0, 1.0, 7.0, 3.0] [14.0, 2.0, 14.0, 6.0] True [[-0.75, -0.75]]"
    assert run_clorch(tmp_path / "script.py").stdout.splitlines() == [expected, expected, "1 1"]


@pytest.mark.parametrize("dtype", [clorch.float32, clorch.bfloat16, clorch.bool, clorch.uint16])
def test_a_sent_tensor_can_be_sent_on_and_outlives_its_senders(strategy, dtype):
    first = (clorch.zeros(2, 3).t() * 2).to(dtype)
    last = sent(sent(first[1]))
    last.fill_(1)
    assert first.is_shared() and first.tolist() == [[0, 0], [1, 1], [0, 0]]
    del first
    gc.collect()
    assert last.tolist() == [1, 1]


def test_parameters_empty_and_meta_tensors(strategy):
    parameter, empty, meta = sent([clorch.nn.Parameter(clorch.ones(1)), clorch.ones(0), clorch.ones(2, device="meta")])
    assert type(parameter) is clorch.nn.Parameter and parameter.requires_grad and parameter.is_shared()
    assert empty.shape == (0,) and meta.is_meta


def test_named_memory_holds_no_descriptors_and_is_removed(monkeypatch):
    monkeypatch.setattr(_shared_memory, "strategy", "file_system")
    sent(clorch.ones(1))  # The process's folder takes one.
    before = len(os.listdir("/dev/fd"))
    tensors = [sent(clorch.ones(1)) for _ in range(50)]
    names = [_shared_memory._files[tensor._storage] for tensor in tensors]
    assert len(os.listdir("/dev/fd")) <= before and {os.stat(name).st_nlink for name in names} == {1}
    del tensors
    gc.collect()
    assert not any(map(os.path.exists, names))


@pytest.mark.parametrize(
    "update", [lambda weight: clorch.optim.SGD([weight], lr=1).step(), lambda weight: weight.data.sub_(weight.grad)]
)
def test_a_step_keeps_what_others_wrote_while_its_gradient_was_computed(monkeypatch, update):
    weight = clorch.zeros(2).share_memory_().requires_grad_()
    memory, run, others = weight.detach().numpy(), cold.run, [100.0]

    def run_beside_another_process(*arguments, **options):
        memory[:] += others.pop() if others else 0
        return run(*arguments, **options)

    with clorch.executor("cold"):
        weight.exp().sum().backward()
        monkeypatch.setattr(cold, "run", run_beside_another_process)
        update(weight)
    assert weight.tolist() == [99, 99]


def test_named_memory_goes_after_its_holder_ends_or_is_killed(tmp_path):
    script = f"""
import os, pathlib, signal, torch, torch.multiprocessing as mp

folder = pathlib.Path({str(tmp_path)!r})
torch.storage._shared_memory._memory_folder = lambda: folder
mp.set_sharing_strategy("file_system")

def hold(is_killed):
    tensor = torch.ones(1).share_memory_()
    if is_killed:
        os.kill(os.getpid(), signal.SIGKILL)

for is_killed in (True, True, False):
    child = mp.get_context("fork").Process(target=hold, args=(is_killed,))
    child.start()
    child.join()
    print(len(list(folder.iterdir())))
"""
    assert run_clorch("-c", script).stdout.split() == ["1", "1", "0"]
