"""Bad data raises at the call on the CPU. On an accelerator an index raises at the next read, and nothing is saved."""

import inspect
import io

import pytest

import clorch as torch
import clorch.nn.functional as F
from clorch._runtime.execute import cache
from tests.processes import run_clorch, run_python
from tests.training import Trainer, pending

TABLE = [[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]]

ASSERTED = {
    "index": (IndexError, lambda table, bad: table[bad]),
    "write": (IndexError, lambda table, bad: table.__setitem__(bad, 1.0)),
    "scatter": (RuntimeError, lambda table, bad: table.scatter_(0, bad[None], 1.0)),
    "embedding": (IndexError, lambda table, bad: F.embedding(bad, table)),
    "gather": (RuntimeError, lambda table, bad: table.gather(0, bad[None])),
    "label": (IndexError, lambda table, bad: F.cross_entropy(table[:2], bad)),
    "one_hot": (RuntimeError, lambda table, bad: F.one_hot(bad, 3)),
    "division": (RuntimeError, lambda table, bad: 7 // bad),
    "wrapped divisor": (RuntimeError, lambda table, bad: table.byte() % (bad[1] + 253)),
    "probability": (RuntimeError, lambda table, bad: F.binary_cross_entropy(bad.float(), table[0])),
    "weights": (RuntimeError, lambda table, bad: torch.multinomial(-bad.float(), 1)),
    "vmapped index": (IndexError, lambda table, bad: torch.vmap(lambda each: table[each])(bad)),
}
READ = {
    "repeats": (RuntimeError, lambda table, bad: table[:2].repeat_interleave(-bad, 0, output_size=3)),
    "variance": (ValueError, lambda table, bad: F.gaussian_nll_loss(table[0], table[1], -bad.float())),
    "distribution": (ValueError, lambda table, bad: torch.distributions.Exponential(bad.float())),
    "factorization": (torch.linalg.LinAlgError, lambda table, bad: torch.linalg.inv(bad.float().diag())),
}


def cases(table):
    return pytest.mark.parametrize(("error", "use"), table.values(), ids=table)


@cases(ASSERTED | READ)
@pytest.mark.parametrize("source", [lambda bad: bad, pending], ids=["on the host", "pending"])
def test_bad_data_raises_at_the_call_and_nothing_is_lost(executor, error, use, source):
    table, earlier = pending(torch.tensor(TABLE)), torch.zeros(2)
    earlier += pending(torch.ones(2))
    with pytest.raises(error):
        use(table, source(torch.tensor([0, 3])))
    assert (table.tolist(), earlier.tolist()) == (TABLE, [1, 1])


@pytest.mark.parametrize("warm_up", [0, 10])
def test_a_skipped_batch_leaves_no_trace_in_the_optimizer(warm_up):
    trainer = Trainer()
    for _ in range(warm_up):
        trainer.update(trainer.loss(pending))
    before = trainer.state()
    with pytest.raises(IndexError, match="out of bounds"):
        trainer.loss(lambda labels: pending(labels + 5))
    assert trainer.state() == before
    assert trainer.update(trainer.loss(pending)).item() < 5


@cases(READ)
def test_what_pytorch_checks_by_reading_raises_at_the_call_on_an_accelerator(gpu, executor, error, use):
    with pytest.raises(error):
        use(torch.tensor(TABLE, device="cuda"), pending(torch.tensor([0, 3], device="cuda")))


@cases(ASSERTED)
def test_an_accelerator_raises_at_the_next_read_and_names_the_line(gpu, executor, error, use):
    table, written = torch.tensor(TABLE, device="cuda"), torch.zeros(2, device="cuda")
    bystander = torch.tensor([7.0], device="cuda")
    torch.synchronize()
    use(table, pending(torch.tensor([0, 3], device="cuda")))
    written += 1
    with pytest.raises(error, match=rf'test_data_errors.py", line {inspect.getsourcelines(use)[1]}'):
        written.tolist()
    with pytest.raises(RuntimeError, match="has no value"):
        (written * 2).tolist()
    assert bystander.tolist() == [7]


def test_a_bad_step_on_an_accelerator_is_never_saved(gpu):
    torch.kernel_cache.clear()
    trainer = Trainer("cuda")
    for _ in range(8):
        trainer.update(trainer.loss(pending))
    assert len(next(reversed(cache.executables.values())).program.donated) >= 3 * len([*trainer.model.parameters()])
    torch.save(trainer.model.state_dict(), good := io.BytesIO())
    with pytest.raises(IndexError, match="out of bounds"):
        trainer.update(trainer.loss(lambda labels: pending(labels + 5)))
        trainer.update(trainer.loss(pending))
    for state in (trainer.model.state_dict(), trainer.optimizer.state_dict()):
        with pytest.raises(RuntimeError, match="has no value"):
            torch.save(state, io.BytesIO())
    trainer.model.load_state_dict(torch.load(io.BytesIO(good.getvalue())))
    assert trainer.loss().item() < 5


UNREAD = """
import multiprocessing, jax, clorch as torch
from clorch._runtime.ir import devices
devices.gpus = lambda: jax.local_devices(backend="cpu")
def fail():
    torch.ones(3, device="cuda")[(torch.ones(1, device="cuda") * 9).long()]
"""


@pytest.mark.parametrize("run", [run_clorch, run_python])
def test_an_error_that_was_never_read_fails_the_process(run):
    finished = run("-c", UNREAD + "fail()", check=False)
    assert finished.stderr.count("IndexError: index 9") == 1 and "line 6" in finished.stderr
    assert finished.returncode == 1


def test_an_error_that_was_never_read_fails_a_child_process():
    script = "child = multiprocessing.get_context('fork').Process(target=fail)\nchild.start()\nchild.join()\n"
    assert run_python("-c", UNREAD + script + "print(child.exitcode)").stdout == "1\n"
