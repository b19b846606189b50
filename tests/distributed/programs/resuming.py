"""`resuming.py FOLDER PORT PORT` saves and restores on two ranks, and then on three. Each job's ranks are forks."""

import os
import pickle
import signal
import sys
import warnings
from pathlib import Path

import orbax.checkpoint  # noqa: F401  The forks share the cost of this.
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from interrupted import run_example
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

from clorch.checkpoint import Checkpointer

SAMPLES = 42


class Box:
    def __init__(self, state):
        self.state = state

    def state_dict(self):
        return {"state": self.state() if callable(self.state) else self.state}

    def load_state_dict(self, state):
        if self.state == "refusing" != state["state"]:
            raise ValueError("the box refuses")
        self.state = state["state"]


def run_in(folder, batch_size):
    """The objects of a run whose ranks have different global seeds, and one seed for their loaders."""
    torch.manual_seed(dist.get_rank())
    sampler, generator = DistributedSampler(range(SAMPLES), seed=5), torch.Generator().manual_seed(9)
    loader = DataLoader(range(SAMPLES), batch_size, sampler=sampler, generator=generator)
    objects = {"model": DistributedDataParallel(torch.nn.Linear(2, 2)), "loader": loader, "box": Box(dist.get_rank())}
    return objects, Checkpointer(folder, objects, background=True)


def taken(batches, count=SAMPLES):
    return [key for _, batch in zip(range(count), batches, strict=False) for key in batch.tolist()]


def state(objects):
    draws = [torch.rand(1, generator=each).item() for each in (None, objects["loader"].generator)]
    return {"weight": objects["model"].module.weight.tolist(), "box": objects["box"].state, "draws": draws}


def sharded_run(folder, restores):
    """Five rows divide evenly among neither two ranks nor three. Returns the weights after a step from the save."""
    torch.manual_seed(int(restores))
    model = fully_shard(torch.nn.Linear(3, 5))
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    checkpoints = Checkpointer(folder / "sharded", {"model": model, "optimizer": optimizer})

    def step(value):
        optimizer.zero_grad()
        model(torch.full((1, 3), value)).square().sum().backward()
        optimizer.step()

    if restores:
        checkpoints.restore()
    else:
        step(1.0)
        checkpoints.save(1)
    step(2.0)
    return model.weight.full_tensor().tolist(), len(optimizer.state[model.weight]["exp_avg"].to_local())


def error_of(call):
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def failures(folder, rank):
    box = Box(rank)
    checkpoints = Checkpointer(folder, {"box": box})
    checkpoints.save(1)
    seen = [error_of(lambda: checkpoints.save(2 + rank)), error_of(lambda: checkpoints.restore(2))]
    box.state = object() if rank else 0
    seen.append(error_of(lambda: checkpoints.save(2)))
    box.state = "refusing" if rank else "changed"
    seen += [error_of(checkpoints.restore), box.state]
    seen.append(error_of(Checkpointer(folder / "elsewhere" if rank else folder, {}).restore))
    return [*seen, error_of(lambda: Checkpointer(folder / ".lock" / "run", {}).save(1))]


def on_two_ranks(folder, rank):
    objects, checkpoints = run_in(folder / "run", 3)
    objects["loader"].sampler.set_epoch(2)
    batches = iter(objects["loader"])
    seen = {"before": taken(batches, 2)}
    checkpoints.save(2, epoch=2)
    seen["uninterrupted"] = taken(batches), state(objects)
    checkpoints.wait()
    objects, checkpoints = run_in(folder / "run", 3)
    objects["box"].state = None
    checkpoints.restore()
    seen["resumed"] = taken(objects["loader"]), state(objects)
    return seen | {"failures": failures(folder / "failures", rank)}


def on_three_ranks(folder, rank):
    objects, checkpoints = run_in(folder / "run", 2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        checkpoints.restore()
    seen = {"state": state(objects), "warnings": [(each.filename, str(each.message)) for each in caught]}
    batches = iter(objects["loader"])
    seen["before"] = taken(batches, 2)
    checkpoints.save(4, epoch=2)
    seen |= {"rest": taken(batches), "next epoch": taken(objects["loader"])}
    checkpoints.wait()
    loader = DataLoader(range(SAMPLES), 2, sampler=DistributedSampler(range(SAMPLES)))
    Checkpointer(folder / "alone", {"loader": loader}).restore()
    return seen | {"after one process": taken(loader)}


def main(rank, size, port, folder):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
    if size == 2:
        run_example(folder / "example")
    dist.init_process_group("gloo")
    seen = (on_two_ranks if size == 2 else on_three_ranks)(folder, rank)
    seen["sharded"] = sharded_run(folder, restores=size == 3)
    (folder / str(size) / f"{rank}.pickle").write_bytes(pickle.dumps(seen))
    if size == 2:
        dying = Box(lambda: os.kill(os.getpid(), signal.SIGKILL) if rank else 0)
        Checkpointer(folder / "failures", {"box": dying}).save(9)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for size, port in zip((2, 3), sys.argv[2:], strict=True):
        (folder / str(size)).mkdir()
        try:
            mp.start_processes(main, (size, port, folder), size, start_method="fork")
        except mp.ProcessExitedException as error:
            print(f"On {size} ranks, {error}")
