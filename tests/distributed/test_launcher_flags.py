"""The launcher reads `torchrun`'s flags and variables as that does, and refuses what it cannot do."""

import dataclasses

import pytest
import torch.distributed.run

import clorch
from clorch.distributed import run
from clorch.distributed.launcher import LaunchConfig, _config, elastic_launch

EVERY_FLAG = {
    "nnodes": "2:4",
    "nproc_per_node": "3",
    "rdzv_backend": "c10d",
    "rdzv_endpoint": "first:7",
    "rdzv_id": "job",
    "rdzv_conf": "join_timeout=5, is_host=1",
    "max_restarts": "2",
    "monitor_interval": "0.5",
    "start_method": "fork",
    "event_log_handler": "console",
    "role": "trainer",
    "redirects": "0:1,1:2",
    "tee": "3",
    "local_ranks_filter": "0,2",
    "duplicate_stdout_filters": "a,,b,c",
    "duplicate_stderr_filters": "d",
    "node_rank": "1",
    "master_addr": "unused",
    "master_port": "9",
    "local_addr": "second",
    "signals_to_handle": "SIGTERM,SIGUSR1",
    "shutdown_timeout": "4",
}
SWITCHES = ("standalone", "module", "no_python", "run_path", "virtual_local_rank")


def config_of(*flags):
    return run.config_from_args(run.parse_args([*flags, "train.py"]))[0]


def test_the_flags_and_their_defaults_are_torchruns():
    ours, theirs = (
        {action.dest: (set(action.option_strings), action.default) for action in module.get_args_parser()._actions}
        for module in (run, torch.distributed.run)
    )
    assert ours == theirs


def test_variables_stand_in_for_flags_as_in_torchrun(monkeypatch):
    for name, value in (EVERY_FLAG | dict.fromkeys(SWITCHES, "1") | {"module": "0", "food": "fish"}).items():
        monkeypatch.setenv(f"PET_{name.upper()}", value)
    arguments = ["--max-restarts=7", "train.py", "--role", "its own"]
    assert vars(run.parse_args(arguments)) == vars(torch.distributed.run.parse_args(arguments))


def test_the_config_is_torchruns(tmp_path):
    flags = [*(f"--{name}={value}" for name, value in EVERY_FLAG.items()), f"--log-dir={tmp_path}", "train.py"]
    ours, theirs = (vars(each.config_from_args(each.parse_args(flags))[0]) for each in (run, torch.distributed.run))
    assert ours.pop("rdzv_configs") == theirs.pop("rdzv_configs") | {"rank": 1}
    logs = [{name: value for name, value in vars(each.pop("logs_specs")).items() if value} for each in (ours, theirs)]
    assert (list(ours.items()), logs[0]) == (list(theirs.items()), logs[1])


def test_the_defaults_of_a_config_are_pytorchs():
    ours, theirs = (
        [(field.name, field.default) for field in dataclasses.fields(kind)]
        for kind in (LaunchConfig, torch.distributed.run.LaunchConfig)
    )
    assert ours == theirs


def test_flags_before_the_script_may_be_cut_short():
    found = run.parse_args(["--nnode", "2", "--stand", "--nproc=3", "-t", "1", "train.py", "--nproc", "--r"])
    assert (found.nnodes, found.standalone, found.nproc_per_node, found.tee) == ("2", True, "3", "1")
    assert found.training_script_args == ["--nproc", "--r"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", ("127.0.0.1", 0)),
        ("--standalone --rdzv-endpoint=first:7 --rdzv-backend=etcd", ("127.0.0.1", 0)),
        ("--master-port=5 --rdzv-endpoint=[::1]:7", ("::1", 7)),
        ("--master-port=5 --rdzv-endpoint=localhost", ("localhost", 5)),
        ("--nnodes=2 --master-addr=first", ("first", 29500)),
        ("--nnodes=2 --master-addr=[::1]", ("::1", 29500)),
        ("--nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=first", ("first", 29400)),
    ],
)
def test_where_the_machines_meet(flags, expected):
    assert _config.terms_of(config_of(*flags.split()))[:2] == expected


@pytest.mark.parametrize(
    "flags",
    [
        "--nproc-per-node=0",
        "--nproc-per-node=xpu",
        "--node_rank=1",
        "--max-restarts=-1",
        "--nnodes=1:4",
        "--nnodes=4:1 --rdzv-backend=c10d",
        "--nnodes=two",
        "--standalone --nnodes=2",
        "--master-port=0 --nnodes=2",
        "--rdzv-backend=etcd-v2",
        "--rdzv-endpoint=localhost:port",
        "--rdzv-endpoint=localhost:99999",
        "--rdzv-conf=join_timeout",
        "--rdzv-conf=join_timeout=nan",
        "--rdzv-conf=join_time=5",
        "--rdzv-conf=is_host=perhaps",
        "--rdzv-conf=store_type=file",
        "--monitor-interval=0",
        "--shutdown-timeout=-1",
        "--signals-to-handle=SIGKILL",
        "--event-log-handler=scuba",
        "--logs-specs=absent",
        "--tee=4",
        "--redirects=0:1,",
        "--local-ranks-filter=first",
        "--duplicate-stdout-filters=loss",
        "--no-python --module",
        "--virtual-local-rank --nproc-per-node=2",
    ],
)
def test_bad_flags(flags, capsys, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    with pytest.raises(SystemExit, match="2"):
        run.main([*flags.split(), "train.py"])
    assert flags.split()[0].partition("=")[0].replace("_", "-") in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("name", "value"),
    [("PET_NNODES", "1:4"), ("PET_RDZV_BACKEND", "etcd"), ("PET_STANDALONE", "yes"), ("PET_START_METHOD", "clone")],
)
def test_bad_variables(name, value, monkeypatch, capsys):
    monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit, match="2"):
        run.main(["train.py"])
    assert name in capsys.readouterr().err.splitlines()[-1]


def test_a_config_that_needs_etcd_is_refused():
    with pytest.raises(ValueError, match="static or c10d, not 'etcd'"):
        elastic_launch(LaunchConfig(1, 1, 1), print)()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda dist: dist.rpc.init_rpc("worker"), "no remote calls"),
        (lambda dist: dist.rpc.RRef(1), "no remote calls"),
        (lambda dist: dist.rpc.TensorPipeRpcBackendOptions(), "no remote calls"),
        (lambda dist: dist.rpc.WorkerInfo(), "no remote calls"),
        (lambda dist: dist.pipelining.pipeline(None), "no pipeline parallelism"),
        (lambda dist: dist.pipelining.PipelineStage(None), "no pipeline parallelism"),
        (lambda dist: dist.pipelining.ScheduleGPipe(None), "no pipeline parallelism"),
    ],
)
def test_what_stays_out_says_so(call, message):
    with pytest.raises(NotImplementedError, match=message):
        call(clorch.distributed)
