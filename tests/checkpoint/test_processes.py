"""Runs that end, are killed or find the disk full, each in a process of its own."""

import json
import os
from pathlib import Path

import pytest

from clorch.checkpoint import Checkpointer
from tests.processes import run_clorch, run_python

HERE = Path(__file__).parent
KILLS = int(os.environ.get("CLORCH_TEST_KILLS", "4"))


def test_a_run_goes_on_in_a_new_process(tmp_path):
    whole = json.loads(run_python(HERE / "training.py", tmp_path).stdout)
    assert Checkpointer(tmp_path / "compiled", {}).steps() == [7, 10, 15]
    resumed = json.loads(run_python(HERE / "training.py", tmp_path, 7).stdout)
    assert resumed["deterministic"] == whole["deterministic"]
    assert resumed["compiled"] == pytest.approx(whole["compiled"], rel=1e-5, abs=1e-5)
    assert resumed["log handlers"] == 0


def test_kills_and_a_full_disk_leave_the_last_checkpoint(tmp_path):
    finished = run_python(HERE / "crashing.py", tmp_path, KILLS, check=False)
    report = json.loads(finished.stdout)
    print(f"{report['unfinished']} of {KILLS + 1} kills left an unfinished folder")
    assert (report["unfinished"] > 0, report["failures"], report["left"]) == (True, 6, 1)
    # The script's last save fails, and only its exit can say so.
    assert (finished.returncode, finished.stderr.count("OSError: Could not write step 0")) == (1, 1)
    assert "ValueError" not in finished.stderr  # Orbax's own reports of the same failures.


def test_a_save_that_fails_at_exit_fails_a_child_and_the_launcher(tmp_path):
    script = f"""
import multiprocessing, pathlib, orbax.checkpoint
from clorch.checkpoint import Checkpointer

def save(*folders):
    for folder in folders:
        Checkpointer(pathlib.Path({str(tmp_path)!r}, folder), {{}}, background=True).save(7)

for folders in (["good"], ["file/child"]):
    child = multiprocessing.get_context("fork").Process(target=save, args=folders)
    child.start()
    child.join()
    print(child.exitcode)
save("file/first", "file/second", "last")
"""
    (tmp_path / "file").touch()
    finished = run_clorch("-c", script, check=False)
    assert (finished.returncode, finished.stdout.split()) == (1, ["0", "1"])
    for name in ("child", "first", "second"):
        assert finished.stderr.count(f"while saving step 7 to {tmp_path / 'file' / name}") == 1
    assert [Checkpointer(tmp_path / name, {}).steps() for name in ("good", "last")] == [[7], [7]]
