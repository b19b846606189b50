"""`crashing.py DIRECTORY KILLS` kills that many savers at random moments, and then fills the disk for one."""

import json
import os
import random
import resource
import signal
import sys
import time
import traceback
from pathlib import Path

import orbax.checkpoint  # noqa: F401  Each child would otherwise import it anew.

import clorch
from clorch._checkpointing import arrays
from clorch.checkpoint import Checkpointer, _directory

directory, kills = Path(sys.argv[1]), int(sys.argv[2])
model = clorch.nn.Linear(256, 256).requires_grad_(False)


def save(checkpoints, step):
    for tensor in model.parameters():
        tensor.fill_(step)
    checkpoints.save(step)


def restore(checkpoints, step="latest"):
    found = checkpoints.restore(step).step
    assert all((tensor == found).all() for tensor in model.parameters())
    return found


def save_for_ever(reports, last_reported, background):
    checkpoints = Checkpointer(directory, {"model": model}, keep=1, background=background)
    step = restore(checkpoints) if last_reported else 0
    assert step in (last_reported, last_reported + 1)
    for each in checkpoints.steps():
        restore(checkpoints, each)
    while True:
        step += 1
        save(checkpoints, step)
        checkpoints.wait()
        os.write(reports, b"%d %f\n" % (step, time.monotonic()))


def kill_one(rng, last_reported):
    """A child checks what the last one left, and saves twice to show how long that takes. It dies in a later save."""
    reading, writing = os.pipe()
    background = rng.random() < 0.5
    child = os.fork()
    if child == 0:
        try:
            save_for_ever(writing, last_reported, background)
        finally:
            traceback.print_exc()
            os._exit(1)
    os.close(writing)
    with open(reading) as reports:
        try:
            lines = [next(reports).split() for _ in range(2)]
            time.sleep(rng.uniform(0, float(lines[1][1]) - float(lines[0][1])))
        finally:
            os.kill(child, signal.SIGKILL)
            status = os.waitpid(child, 0)[1]
        assert os.waitstatus_to_exitcode(status) == -signal.SIGKILL
        return int([*lines, *map(str.split, reports)][-1][0])


def kill_at(module, function, last_reported):
    """Random moments may all miss the writing, and hardly ever fall between adding a checkpoint and removing one."""
    child = os.fork()
    if child == 0:
        setattr(module, function, lambda *arguments: os.kill(os.getpid(), signal.SIGKILL))
        try:
            save_for_ever(sys.stderr.fileno(), last_reported, background=False)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


def fill_the_disk(step):
    """How many saves failed, with files limited to sizes that stop each stage of the writing."""
    failures = 0
    for background, limit in zip([False, True] * 3, [0, 100, 1000, 5000, 100_000, 260_000], strict=True):
        checkpoints = Checkpointer(directory, {"model": model}, keep=1, background=background)
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
        try:
            save(checkpoints, step + 1)
            checkpoints.wait()
        except OSError:
            failures += 1
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert restore(checkpoints) == step
        save(checkpoints, step := step + 1)
        checkpoints.wait()
    return failures


rng, step, unfinished = random.Random(0), 0, 0
for _ in range(kills):
    step = kill_one(rng, step)
    unfinished += any(directory.glob(".unfinished-*"))
kill_at(arrays, "write", step)
unfinished += any(directory.glob(".unfinished-*"))
kill_at(_directory, "remove", step)
latest = restore(Checkpointer(directory, {"model": model}))
assert latest > step
failures = fill_the_disk(latest)
print(json.dumps({"unfinished": unfinished, "failures": failures, "left": len(list(directory.glob("[!.]*")))}))
print(*directory.glob(".unfinished-*"), end="")

resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
Checkpointer(directory, {"model": model}, background=True).save(0)
