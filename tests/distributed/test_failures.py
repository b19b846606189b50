"""A job that goes wrong ends soon, says why, and leaves no process behind."""

import os
import signal
import socket

import pytest

from clorch.distributed import _supervision, run
from tests.distributed.jobs import PROGRAMS, ROOT, ends, finish, free_port, start

CAUSES = {
    "raise": "ValueError: the first fault",
    "killed": "process 1 terminated with signal SIGKILL",
    "status": "process 1 terminated with exit code 3",
    "absent": "DistStoreError: Rank 0 could not join: not all of the 2 ranks joined",
    "late": "DistBackendError: barrier timed out after 1 s",
    "monitored": "DistBackendError: barrier timed out after 0.1 s, waiting for ranks [1]",
    "groups": "called all_reduce (SUM) of 2 float32 on different groups",
    "mismatch": "rank 0: all_reduce (SUM) of 2 float32 on cpu\n  rank 1: broadcast from 0 of 2 float32",
    "finished": "rank 0: all_reduce (SUM) of 2 float32 on cpu\n  rank 1: exit",
    "taken": "Address already in use. Choose another MASTER_PORT",
}


def assert_all_ended(folder):
    pids = [int(path.stem) for path in folder.glob("*.pid")]
    assert pids
    assert all(map(ends, pids))


@pytest.fixture(scope="module")
def spawned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("failures")
    with socket.create_server(("127.0.0.1", 0)) as server:
        jobs = [f"{how}:{server.getsockname()[1] if how == 'taken' else free_port()}" for how in CAUSES]
        # The last job kills its parent. The output ends only when the ranks, which share it, have gone too.
        jobs.append(f"orphan:{free_port()}")
        finish(start("-m", "clorch", PROGRAMS / "failing_forks.py", folder, *jobs), -signal.SIGKILL)
    assert_all_ended(folder)
    return folder


@pytest.mark.parametrize("how", CAUSES)
def test_spawn_reports_the_cause(how, spawned):
    assert CAUSES[how] in (spawned / how).read_text()


def test_the_launcher_shows_the_first_traceback_and_kills_a_rank_that_will_not_stop(tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    flags = ["--nproc-per-node=2", "--shutdown-timeout=1", f"--log-dir={tmp_path}", "--tee=2"]
    with pytest.raises(SystemExit, match="1"):
        run.main([*flags, str(PROGRAMS / "failing.py"), str(tmp_path), "stubborn"])
    assert_all_ended(tmp_path)
    output = "".join(capfd.readouterr())
    assert (output.count("Traceback"), "rank 1 failed first:\nTraceback" in output) == (1, True)
    assert "barrier timed out" in next(tmp_path.glob("*/attempt_0/1/stderr.log")).read_text()


@pytest.mark.parametrize(
    ("statuses", "raised", "expected"),
    [
        ([1, 1], [1, 0], 1),
        ([1, None], [1, 0], 1),
        ([1, -signal.SIGKILL], [0], 1),
        ([-signal.SIGABRT, 1], [1], 1),
        ([0, None, -signal.SIGABRT], [], 2),
    ],
)
def test_the_cause_is_found_however_late_the_parent_looks(statuses, raised, expected, tmp_path):
    reports = [tmp_path / str(rank) for rank in range(len(statuses))]
    for moment, rank in enumerate(raised):
        reports[rank].touch()
        os.utime(reports[rank], (moment, moment))
    assert _supervision.culprit(statuses, reports) == expected
