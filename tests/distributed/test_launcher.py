"""One machine's launcher: what its ranks are told, where their output goes, and how they end.

Most ranks here are shells, which start in no time.
"""

import json
import os
import pickle
import signal
import socket
import sys

import pytest

from clorch.distributed import run
from clorch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SignalException, Std
from clorch.distributed.elastic.multiprocessing.errors import ChildFailedError, ProcessFailure, record
from clorch.distributed.elastic.rendezvous import RendezvousConnectionError
from clorch.distributed.launcher import LaunchConfig, elastic_launch
from tests.distributed.jobs import LAUNCHER, ROOT, ends, finish, start

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def launch(entrypoint, *arguments, **settings):
    defaults = {"rdzv_backend": "c10d", "max_restarts": 0, "monitor_interval": 0.01, "start_method": "fork"}
    return elastic_launch(LaunchConfig(1, 1, 2, **defaults | settings), entrypoint)(*arguments)


def shell(script, **settings):
    return launch("sh", "-c", script, **settings)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def test_the_variables_of_a_rank(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    found = launch(lambda: dict(os.environ), role="trainer", run_id="job", max_restarts=2, virtual_local_rank=True)[1]
    expected = {
        **dict.fromkeys(["RANK", "ROLE_RANK", "GROUP_WORLD_SIZE", "OMP_NUM_THREADS"], "1"),
        **dict.fromkeys(["LOCAL_RANK", "GROUP_RANK", "TORCHELASTIC_RESTART_COUNT"], "0"),
        **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE", "TORCHELASTIC_MAX_RESTARTS"], "2"),
        "ROLE_NAME": "trainer",
        "MASTER_ADDR": "127.0.0.1",
        "TORCHELASTIC_RUN_ID": "job",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "CUDA_VISIBLE_DEVICES": "6",
    }
    assert {name: found[name] for name in expected} == expected


def count_in_the_store(is_master):
    from clorch.distributed import TCPStore

    return TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), is_master=is_master == "0").add("n", 1)


def test_ranks_find_a_store_at_the_master_port_even_if_one_means_to_serve_it():
    assert sorted(launch(count_in_the_store, "${local_rank}").values()) == [1, 2]


def fail_on_rank_1(restarts):
    if os.environ["RANK"] == "1" and int(os.environ["TORCHELASTIC_RESTART_COUNT"]) < restarts:
        raise ValueError("the first fault")
    return os.environ["TORCHELASTIC_RESTART_COUNT"]


def test_a_function_is_restarted_until_no_restart_is_left(capfd):
    assert launch(fail_on_rank_1, 2, max_restarts=2) == {0: "2", 1: "2"}
    assert capfd.readouterr().err.count("ValueError: the first fault") == 2
    with pytest.raises(ChildFailedError, match="fail_on_rank_1 FAILED: rank 1 failed first:\nTraceback") as caught:
        launch(fail_on_rank_1, 2, max_restarts=1)
    rank, failure = pickle.loads(pickle.dumps(caught.value)).get_first_failure()
    assert (rank, failure.exitcode, failure.message["message"]) == (1, 1, "ValueError: the first fault")


def test_a_rank_that_will_not_stop_is_killed_with_its_children(tmp_path):
    script = 'trap "" TERM; [ $RANK = 0 ] && { sleep 600 & echo $! > pid; wait; }; until [ -s pid ]; do sleep .01; done'
    with pytest.raises(ChildFailedError, match="rank 1 failed first: it exited with status 3"):
        shell(f"{script}; exit 3", shutdown_timeout=0)
    assert ends(int((tmp_path / "pid").read_text()))


def test_a_signal_is_passed_on_to_the_ranks(tmp_path):
    script = 'trap "touch saved$RANK; exit" USR1; touch ready$RANK; until [ -e ready1 ]; do sleep .01; done; '
    with pytest.raises(SignalException) as caught:
        shell(script + "[ $RANK = 0 ] && kill -USR1 $PPID; while :; do sleep .01; done", signals_to_handle="SIGUSR1")
    assert (caught.value.sigval, len(list(tmp_path.glob("saved*")))) == (signal.SIGUSR1, 2)
    assert signal.getsignal(signal.SIGUSR1) is signal.SIG_DFL


def test_a_killed_launcher_takes_even_the_children_of_a_program_with_it(tmp_path):
    script = (
        f"{sys.executable} -c 'import torch; print(torch.version.clorch)'; sleep 600 & echo $!; kill -9 $PPID; wait"
    )
    version, child = finish(start(*LAUNCHER, "--no-python", "sh", "-c", script), -signal.SIGKILL).split()
    assert (version[0].isdigit(), ends(int(child))) == (True, True)


def test_a_port_that_is_taken_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(RendezvousConnectionError, match="in use"):
        shell("true", rdzv_endpoint=f"localhost:{other.getsockname()[1]}")


def test_a_script_is_run_by_its_path(tmp_path, capfd):
    (tmp_path / "train.py").write_text(
        "import sys, torch; print(__name__, sys.argv[1:], torch is sys.modules['clorch'])"
    )
    output = finish(start(*LAUNCHER, "--run-path", "--no-python", "--start-method=fork", "train.py", "${local_rank}"))
    assert output == "__main__ ['0'] True\n"


def logs_in(folder):
    (attempt,) = folder.glob("job_*/attempt_0")
    return {str(path.relative_to(attempt)): path.read_text() for path in attempt.rglob("*.log")}


def test_logs_are_redirected_shown_and_filtered(tmp_path, capfd):
    logs = DefaultLogsSpecs("logs", redirects=Std.from_str("1:1"), tee=Std.from_str("0:3"))
    script = "echo loss $RANK; printf unfinished; echo warning $RANK >&2"
    shell(script, run_id="job", role="trainer", logs_specs=logs, duplicate_stdout_filters=["loss"])
    output = capfd.readouterr()
    assert output.out == "[trainer0]:loss 0\n[trainer0]:unfinished\n"
    assert sorted(output.err.splitlines()) == ["[trainer0]:warning 0", "warning 1"]
    assert logs_in(tmp_path / "logs") == {
        "0/stdout.log": "loss 0\nunfinished",
        "0/stderr.log": "warning 0\n",
        "1/stdout.log": "loss 1\nunfinished",
        "filtered_stdout.log": "[trainer0]:loss 0\n",
    }


def test_only_the_chosen_ranks_are_shown(tmp_path, capfd):
    def speak():
        print("out", os.environ["RANK"])
        os.write(2, f"err {os.environ['RANK']}".encode())

    logs = DefaultLogsSpecs("logs", tee=Std.OUT, local_ranks_filter={1})
    launch(speak, run_id="job", logs_specs=logs, log_line_prefix_template="rank ${rank}: ")
    assert tuple(capfd.readouterr()) == ("rank 1: out 1\n", "err 1")
    assert logs_in(tmp_path / "logs") == {"0/stdout.log": "out 0\n", "1/stdout.log": "out 1\n"}


def test_events_go_to_the_console(capfd):
    shell("exit $((RANK > TORCHELASTIC_RESTART_COUNT))", max_restarts=1, event_log_handler="console")
    events = [json.loads(line.partition(": ")[2]) for line in capfd.readouterr().err.splitlines() if "{" in line]
    assert [event["state"] for event in events] == ["started", "failed", "started", "done"]


def test_the_launcher_passes_a_ranks_error_file_on(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("TORCHELASTIC_ERROR_FILE", "job/error.json")
    with pytest.raises(SystemExit, match="1"):
        run.main(["--log-dir=logs", "--no-python", "./absent"])
    assert "--no-python cannot run ./absent" in capfd.readouterr().err
    (own,) = tmp_path.glob("logs/*/attempt_0/0/error.json")
    passed_on = json.loads((tmp_path / "job/error.json").read_text())
    assert passed_on["message"] == json.loads(own.read_text())["message"] | {"errorCode": 1}


def test_an_error_file_reads_the_same_in_pytorch(monkeypatch):
    from torch.distributed.elastic.multiprocessing import errors

    monkeypatch.setenv("TORCHELASTIC_ERROR_FILE", "error.json")
    assert record(sys.exit)(0) is None
    with pytest.raises(ZeroDivisionError):
        record(divmod)(1, 0)
    assert vars(ProcessFailure(0, 7, 1, "error.json")) == vars(errors.ProcessFailure(0, 7, 1, "error.json"))


@pytest.mark.parametrize("contents", ["", '{"message": {"mess', "[1]", "[" * 100_000], ids=len)
def test_a_damaged_error_file_counts_as_none(contents, tmp_path):
    (tmp_path / "error.json").write_text(contents)
    failure = ProcessFailure(0, 7, -signal.SIGKILL, "error.json")
    assert (failure.error_file, failure.message) == ("<N/A>", "it was ended by a signal: Killed (SIGKILL)")
