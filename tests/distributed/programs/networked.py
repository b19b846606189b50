"""`networked.py FOLDER` starts jobs in several ways, in a network namespace that has an interface besides loopback.

Each rank saves the addresses that Python bound while it joined, and those that it listens on afterwards.
"""

import ctypes
import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from sockets import listening_addresses

from clorch.distributed import _job, _roll_call, run

FIRST, SECOND, PORT = "10.9.0.1", "10.9.0.2", 29500
CLONE_NEWNET = 0x40000000
folder, forks = Path(sys.argv[1]), multiprocessing.get_context("fork")


def join(rank, name, init_method="env://", size=2):
    bound = set()
    sys.addaudithook(lambda event, arguments: event == "socket.bind" and bound.add(arguments[1][0]))
    dist.init_process_group("gloo", init_method, timedelta(seconds=120), size, rank)
    total = torch.ones(())
    dist.all_reduce(total)
    (folder / name).mkdir(exist_ok=True)
    (folder / name / f"{rank}.pickle").write_bytes(pickle.dumps((total.item(), bound, listening_addresses())))
    dist.barrier()
    dist.destroy_process_group()


def by_hand(function, *arguments, count=2):
    """Nothing tells these ranks where the others are."""

    def rank(index):
        function(index, *arguments)
        _job.leave()

    processes = [forks.Process(target=rank, args=(index,)) for index in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * count


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def on_two_machines(rank, name, init_method):
    """Rank 2 moves to a network of its own, which is wired to the first."""
    if rank == 2:
        assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
        wire = f"link add far type veth peer name wire{len(name)} netns {os.getppid()}"
        ip(wire, f"addr add {SECOND}/24 dev far", "link set far up", "link set lo up")
        is_wired.set()
    elif rank == 0:
        is_wired.wait()
        ip(f"link set wire{len(name)} master near", f"link set wire{len(name)} up", "neighbor flush dev near")
    join(rank, name, init_method, size=3)


if "RANK" in os.environ:
    join(int(os.environ["RANK"]), "launcher")
else:
    ip("link set lo up", "link add near type bridge", f"addr add {FIRST}/24 dev near", "link set near up")
    del os.environ["GLOO_SOCKET_IFNAME"]
    os.environ.update(MASTER_ADDR=FIRST, MASTER_PORT=str(PORT))
    socket.sethostname(FIRST)  # This name resolves, and not to loopback.
    run.main(["--nproc-per-node=2", f"--master-addr={FIRST}", __file__, str(folder)])
    with mock.patch.object(_roll_call, "_SECONDS_ON_LOOPBACK", 60):
        by_hand(join, "own address")
        with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="near,lo"):
            by_hand(join, "interface", f"tcp://localhost:{PORT}")
        socket.sethostname("nameless.invalid")
        by_hand(join, "unresolved name", f"tcp://nameless.invalid:{PORT}")
    with mock.patch.object(_roll_call, "_SECONDS_ON_LOOPBACK", 0):
        mp.start_processes(join, ("spawn",), 2, start_method="fork")
        by_hand(join, "localhost", f"tcp://localhost:{PORT}")
        by_hand(join, "slow")
        by_hand(join, "file", f"file://{folder}/store")
    with mock.patch.object(_roll_call, "_SECONDS_ON_LOOPBACK", 0.1):
        for name, method in {"two machines": "env://", "two machines and a file": f"file://{folder}/far"}.items():
            is_wired = forks.Event()
            by_hand(on_two_machines, name, method, count=3)
