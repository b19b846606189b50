"""Starts jobs on loopback, and reads what their ranks saved."""

import atexit
import contextlib
import os
import pickle
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from clorch.distributed._network import reserved_port

PROGRAMS = Path(__file__).parent / "programs"
ROOT = Path(__file__).parents[2]
LAUNCHER = ("-m", "clorch.distributed.run")

_reservations = contextlib.ExitStack()
atexit.register(_reservations.close)


def free_port():
    """It stays reserved, or another test could be given it before the job listens."""
    return _reservations.enter_context(reserved_port())


def isolated():
    """What to start a program `under`, for it to have a network and a host name of its own."""
    command = ("unshare", "--map-root-user", "--net", "--uts")
    trial = [*command, "sh", "-c", "ip link add type bridge && ip link add type veth"]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("this machine does not let a test make a network of its own")
    return command


def start(*arguments, under=(), **variables):
    environment = {
        **os.environ,
        "PYTHONPATH": str(ROOT),
        "JAX_PLATFORMS": "cpu",
        "GLOO_SOCKET_IFNAME": "lo",
    } | variables
    command = [*under, sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(process, status=0, seconds=240):
    try:
        output = process.communicate(timeout=seconds)[0]
    finally:
        process.terminate()
    assert process.returncode == status, output
    return output


def saved(folder, size):
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(size)]


def ends(pid):
    """Whether a process has ended, or does so soon. One that is dying closes its files some time before it ends."""
    try:
        process = os.pidfd_open(pid)
    except ProcessLookupError:
        return True
    with open(process):
        return bool(select.select([process], [], [], 60)[0])
