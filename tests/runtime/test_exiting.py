"""A check that raises at exit fails the process, and costs it nothing else."""

import multiprocessing
from pathlib import Path

import pytest

from clorch._runtime.system import exiting
from tests.processes import run_python

# The module needs nothing else of clorch, whose import would take most of each test's time.
PRELUDE = f"""
import atexit, ctypes, multiprocessing, runpy, sys, threading

at_exit = runpy.run_path({exiting.__file__!r})["at_exit"]
troubles = []

@at_exit
def check():
    if troubles:
        raise OSError(troubles[0])
"""


def run(tmp_path: Path, source: str):
    script = tmp_path / "script.py"
    script.write_text(PRELUDE + source)
    return run_python(script, tmp_path / "log", check=False, PYTHONUNBUFFERED="")


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("sys.exit(3)", 3)])
def test_a_check_that_passes_changes_nothing(tmp_path, ending, status):
    finished = run(tmp_path, ending)
    assert (finished.returncode, finished.stderr) == (status, "")


@pytest.mark.parametrize("ending", ["", "sys.exit(0)"])
def test_a_failure_keeps_handlers_and_buffered_output(tmp_path, ending):
    source = f"""
log = open(sys.argv[1], "w")
log.write("never closed")
atexit.register(print, "handler")
at_exit(lambda: None)
ctypes.CDLL(None).puts(b"from C")
troubles.append("the disk is full")
{ending}
"""
    finished = run(tmp_path, source)
    assert (finished.returncode, finished.stderr.count("OSError: the disk is full")) == (1, 1)
    assert sorted(finished.stdout.splitlines()) == ["from C", "handler"]
    assert (tmp_path / "log").read_text() == "never closed"


def test_trouble_in_a_thread_that_outlives_the_script(tmp_path):
    source = "threading.Thread(target=lambda: (threading.main_thread().join(), troubles.append('late'))).start()"
    finished = run(tmp_path, source)
    assert (finished.returncode, finished.stderr.count("OSError: late")) == (1, 1)


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_a_child_fails(tmp_path, method):
    source = f"""
def work(trouble):
    troubles.extend(trouble)
    print("worked")

if __name__ == "__main__":
    for trouble in ([], ["the disk is full"]):
        child = multiprocessing.get_context({method!r}).Process(target=work, args=(trouble,))
        child.start()
        child.join()
        print(child.exitcode, flush=True)
"""
    finished = run(tmp_path, source)
    assert (finished.returncode, finished.stdout.split()) == (0, ["worked", "0", "worked", "1"])
    assert finished.stderr.count("OSError: the disk is full") == 1
