"""What a killed writer left is cleared away. What a live one or the user has put there is not."""

import contextlib
import errno
import fcntl
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import clorch
from clorch._runtime.execute import disk
from clorch._runtime.system import drafts
from clorch.checkpoint import Checkpointer

# The module needs nothing else of clorch, whose import would take most of each test's time.
WRITER = f"""
import pathlib, runpy, sys

with runpy.run_path({drafts.__file__!r})["draft_of"](pathlib.Path(sys.argv[1], "theirs")) as draft:
    draft.write_text("whole")
    print(draft.parent, flush=True)
    input()
"""


@contextlib.contextmanager
def writer_in(folder):
    """Another process, which is in the middle of its draft until it is sent a line, and is then killed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", WRITER, folder], **pipes) as process:
        try:
            yield process, folder / process.stdout.readline().strip()
        finally:
            process.kill()


def abandoned_in(folder):
    with writer_in(folder) as (_, scratch):
        return scratch


def write(path):
    with drafts.draft_of(path) as draft:
        draft.write_text("whole")


@pytest.mark.parametrize(
    "save",
    [
        lambda folder: clorch.save(1, folder / "other.pt"),
        lambda folder: Checkpointer(folder, {}).save(1),
        lambda folder: clorch.hub.download_url_to_file((folder / ".unfinished-notes/a").as_uri(), folder / "copy"),
        lambda folder: disk.write("key", b"program"),
    ],
    ids=["save", "checkpoint", "download", "program"],
)
def test_each_writer_removes_only_what_is_abandoned(save, tmp_path, monkeypatch):
    monkeypatch.setenv("CLORCH_CACHE_DIR", str(tmp_path))
    mine = tmp_path / ".unfinished-notes"
    mine.mkdir()
    (mine / "a").touch()
    with writer_in(tmp_path) as (process, _), drafts.scratch_folder(tmp_path) as own:
        abandoned = abandoned_in(tmp_path)
        lookalike = tmp_path / (abandoned.name[:-16] + 16 * "0")
        lookalike.symlink_to(mine)
        assert abandoned.exists()
        save(tmp_path)
        assert own.exists() and not abandoned.exists()
        process.communicate("\n")
    assert (tmp_path / "theirs").read_text() == "whole"
    assert set(tmp_path.glob(".unfinished-*")) == {mine, lookalike} and os.listdir(mine) == ["a"]


@pytest.mark.parametrize("doubt", ["another machine", "no locks"])
def test_where_a_lock_proves_nothing_a_draft_must_be_idle(doubt, tmp_path, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    scratch = abandoned_in(tmp_path)
    if doubt == "no locks":
        monkeypatch.setattr(fcntl, "flock", unsupported)
    else:
        monkeypatch.setattr(drafts, "_machine", lambda: "0" * 8)
    for path in (scratch, scratch / ".lock", scratch / "draft"):
        write(tmp_path / "ours")
        os.utime(path, (0, 0))
    write(tmp_path / "ours")
    assert os.listdir(tmp_path) == ["ours"]


def test_a_writer_starts_again_if_its_folder_is_cleared_before_it_holds_the_lock(tmp_path, monkeypatch):
    lock = fcntl.flock

    def overtaken(*arguments):
        monkeypatch.undo()
        write(tmp_path / "first")
        lock(*arguments)

    monkeypatch.setattr(fcntl, "flock", overtaken)
    write(tmp_path / "second")
    assert sorted(os.listdir(tmp_path)) == ["first", "second"]


def test_a_file_system_that_never_grants_a_lock_is_written_to(tmp_path, monkeypatch):
    def busy(*arguments):
        raise BlockingIOError

    monkeypatch.setattr(fcntl, "flock", busy)
    write(tmp_path / "ours")
    assert os.listdir(tmp_path) == ["ours"]


def test_threads_leave_each_others_drafts_alone(tmp_path):
    paths = [tmp_path / str(number) for number in range(200)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, paths))
    assert set(tmp_path.iterdir()) == set(paths)


def test_a_large_folder_is_cleared_but_not_listed_for_each_save(tmp_path, monkeypatch):
    monkeypatch.setattr(drafts, "_NAMES_LISTED_PER_SAVE", 2)
    for number in range(6):
        (tmp_path / str(number)).touch()
    write(tmp_path / "0")
    scratch, survived = abandoned_in(tmp_path), []
    for _ in range(4):
        write(tmp_path / "0")
        survived.append(scratch.exists())
    assert survived == [True, True, True, False]
