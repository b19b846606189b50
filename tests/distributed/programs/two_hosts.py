"""`two_hosts.py FOLDER STORY` runs a job on two hosts of different sizes, each with a network of its own.

It is run in a network namespace, which is the first host. The launchers and their ranks are forks of it.
"""

import ctypes
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax  # noqa: F401  So that the forks need not import it.
import torch
import torch.distributed as dist
from torch.distributed import run

FIRST, SECOND = "10.9.0.1", "10.9.0.2"
CLONE_NEWNET, CLONE_NEWUTS = 0x40000000, 0x04000000
CONF = "--rdzv-conf=keep_alive_interval=0.2,keep_alive_max_attempt=15,read_timeout=1,join_timeout=60"
C10D = ["--rdzv-backend=c10d", f"--rdzv-endpoint={FIRST}", "--rdzv-id=job"]
folder, story, forks = Path(sys.argv[1]), sys.argv[2], multiprocessing.get_context("fork")


def train():
    attempt, rank = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), int(os.environ["RANK"])
    dist.init_process_group("gloo")
    total = torch.ones(())
    dist.all_reduce(total)
    (folder / f"{attempt} {rank}.rank").write_text(json.dumps([total.item(), socket.gethostname()]))
    dist.barrier()
    if (story, attempt) in (("elastic", 2), ("replaced", 1)):
        return
    if (story, attempt, rank) == ("elastic", 0, 2):
        os.kill(os.getpid(), signal.SIGKILL)
    elif rank == 0 and (story, attempt) != ("elastic", 0):
        (folder / "ready").touch()
    time.sleep(600)  # No collective fails, so only the launchers can notice anything.


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def launch(host, *flags):
    def launcher():
        assert ctypes.CDLL(None).unshare(CLONE_NEWUTS) == 0
        socket.sethostname(host)
        if host == "second":
            assert ctypes.CDLL(None).setns(second_network, CLONE_NEWNET) == 0
        with open(folder / f"{host}.log", "a") as log:
            os.dup2(log.fileno(), 2)
        count = f"--nproc-per-node={1 + (host == 'second')}"
        run.main([*flags, count, "--run-path", "--start-method=fork", __file__, str(folder), story])

    process = forks.Process(target=launcher)
    process.start()
    return process


def wire_a_second_network():
    first = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
    second = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    wire = f"link add far type veth peer name near netns /proc/{os.getpid()}/fd/{first}"
    ip(wire, f"addr add {SECOND}/24 dev far", "link set far up", "link set lo up")
    assert ctypes.CDLL(None).setns(first, CLONE_NEWNET) == 0
    ip(f"addr add {FIRST}/24 dev near", "link set near up", "link set lo up")
    return second


def tell_the_story(launchers):
    if story == "replaced":
        flags = ["--nnodes=2", f"--master-addr={FIRST}", "--max-restarts=1", CONF]
        launchers += [launch("first", *flags), launch("second", *flags, "--node-rank=1", f"--local-addr={SECOND}")]
    elif story == "elastic":
        flags = [*C10D, "--nnodes=1:2", "--max-restarts=2", f"{CONF},last_call_timeout=3"]
        launchers += [launch("first", *flags), launch("second", *flags)]
    else:
        launchers += [launch(host, *C10D, "--nnodes=2", CONF) for host in ("first", "second")]
    while not (folder / "ready").exists() and all(process.is_alive() for process in launchers):
        time.sleep(0.05)
    if story == "wire cut":
        ip("link set near down")
    else:
        os.kill(launchers["host" not in story].pid, signal.SIGTERM if story == "host stopped" else signal.SIGKILL)
    if story == "replaced":
        launchers.append(launch("second", *flags, "--node-rank=1"))


if "RANK" in os.environ:
    train()
else:
    second_network, launchers = wire_a_second_network(), []
    tell_the_story(launchers)
    for process in launchers:
        process.join(100)
        process.kill()
    ranks = {path.stem: json.loads(path.read_text()) for path in folder.glob("*.rank")}
    outcome = {"statuses": [process.exitcode for process in launchers], "ranks": ranks}
    (folder / "outcome.json").write_text(json.dumps(outcome))
    print(*(path.read_text() for path in folder.glob("*.log")))
