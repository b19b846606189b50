"""`failing.py FOLDER HOW` goes wrong on rank 1, in the way named."""

import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

folder, how, rank = Path(sys.argv[1]), sys.argv[2], int(os.environ["RANK"])
(folder / f"{os.getpid()}.pid").touch()
if how == "absent" and rank == 1:
    time.sleep(600)
if how == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)

dist.init_process_group("gloo", timeout=timedelta(seconds=2 if how == "absent" else 120))
if how == "orphan":
    if rank == 1:
        os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)
if how in ("late", "stubborn"):
    if rank == (how == "late"):
        time.sleep(600)
    dist.barrier(timeout=timedelta(seconds=1))
if how == "monitored":
    if rank == 1:
        time.sleep(600)
    dist.monitored_barrier(timeout=timedelta(seconds=0.1), wait_all_ranks=True)
if how == "groups":
    dist.all_reduce(torch.ones(2), group=[dist.new_group(), dist.new_group()][rank])
if rank == 1:
    if how == "raise":
        raise ValueError("the first fault")
    if how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "status":
        sys.exit(3)
    if how == "mismatch":
        dist.broadcast(torch.ones(2), 0)
if not (rank == 1 and how == "finished"):
    dist.all_reduce(torch.ones(2))
