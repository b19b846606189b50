"""Starts the ranks of a job on this machine, with the flags and the environment of `torchrun`."""

from __future__ import annotations

import argparse
import contextlib
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from clorch._core.support.missing import missing_names
from clorch._runtime.ir import devices
from clorch._runtime.system.drafts import scratch_folder
from clorch._runtime.system.thread_count import cores
from clorch.distributed import _network, _supervision

__all__ = ["main"]

_SECONDS_BEFORE_KILL = 10
_STREAMS = {"stdout": 1, "stderr": 2}
# Flags of `torchrun` that this launcher lacks. Their variables are refused, as the flags are.
_ABSENT_FLAGS = """
    duplicate_stderr_filters duplicate_stdout_filters event_log_handler local_addr local_ranks_filter no_python
    rdzv_conf role run_path shutdown_timeout signals_to_handle start_method virtual_local_rank
    """.split()  # noqa: SIM905


def _parser(module: str, description: str | None) -> argparse.ArgumentParser:
    program = f"python -m clorch.distributed.{module}"
    parser = argparse.ArgumentParser(program, description=description, allow_abbrev=False)
    parser.set_defaults(use_env=True)

    def option(name: str, *short: str, **settings: Any) -> None:
        spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        action = parser.add_argument(*short, *spellings, **settings)
        if text := os.environ.get(_variable_for(name)):
            action.default = _value_of(text, action, parser)

    option("nproc_per_node", default="1", help="processes on this machine: a number, 'gpu', 'cpu' or 'auto'")
    option("nnodes", type=_machine_count, default=1, help="machines in the job")
    option("node_rank", type=int, default=0, help="this machine's number, from 0")
    option("master_addr", default="127.0.0.1", help="the address of machine 0")
    option("master_port", type=int, help="a port on machine 0 (default: a free one for one machine, else 29500)")
    option("standalone", action="store_true", help="one machine and a free port")
    option("rdzv_endpoint", type=_endpoint, help="host:port, in place of --master-addr and --master-port")
    option("rdzv_backend", choices=["static", "c10d"], default="static", help="c10d is for one machine only")
    option("rdzv_id", default="none", help="the job's name, given to the ranks as TORCHELASTIC_RUN_ID")
    option("max_restarts", type=int, default=0, help="how often to start all ranks again after a failure")
    option("log_dir", type=Path, help="write each rank's output to LOG_DIR/attempt_N/LOCAL_RANK/std{out,err}.log")
    option("redirects", "-r", type=int, choices=range(4), default=0, help="log only: 1 stdout, 2 stderr, 3 both")
    option("tee", "-t", type=int, choices=range(4), default=0, help="log, and show with the rank in front")
    option("module", "-m", action="store_true", help="run the script as a module")
    parser.add_argument("training_script")
    parser.add_argument("training_script_args", nargs=argparse.REMAINDER)
    return parser


def _variable_for(flag: str) -> str:
    return f"PET_{flag.upper()}"


def _value_of(text: str, action: Any, parser: argparse.ArgumentParser) -> Any:
    """What a flag's variable says. argparse would not check a default against the choices."""
    try:
        value = bool(int(text)) if action.nargs == 0 else (action.type or str)(text)
    except (ValueError, argparse.ArgumentTypeError) as error:
        parser.error(f"{_variable_for(action.dest)}: {error}")
    if action.choices and value not in action.choices:
        parser.error(f"{_variable_for(action.dest)} is one of {list(action.choices)}, not {text}")
    return value


def _machine_count(text: str) -> int:
    least, _, most = text.partition(":")
    if not least.isdigit() or most not in ("", least):
        raise argparse.ArgumentTypeError(f"a job has a fixed number of machines, not {text}")
    return int(least)


def _endpoint(text: str) -> tuple[str, int | None] | None:
    if not text:
        return None
    with contextlib.suppress(ValueError):
        url = urllib.parse.urlsplit(f"//{text}")
        if url.hostname and url.netloc == text:
            return url.hostname, url.port
    raise argparse.ArgumentTypeError(f"{text} is not host, host:port or [IPv6 address]:port")


def _options(parser: argparse.ArgumentParser, arguments: Sequence[str] | None) -> argparse.Namespace:
    options = parser.parse_args(arguments)
    if absent := [name for name in map(_variable_for, _ABSENT_FLAGS) if os.environ.get(name, "") not in ("", "0")]:
        parser.error(f"this launcher has no flag for {', '.join(absent)}")
    count = options.nproc_per_node
    if count in ("gpu", "auto", "cpu"):
        gpus = 0 if count == "cpu" else devices.gpu_count()
        count = str(gpus if gpus or count == "gpu" else cores())
    if not count.isdigit() or not int(count):
        parser.error(f"--nproc-per-node={options.nproc_per_node} gives no processes")
    options.nproc_per_node = int(count)
    if not 0 <= options.node_rank < options.nnodes or (options.standalone and options.nnodes > 1):
        parser.error("--node-rank must be less than --nnodes, which must be 1 with --standalone")
    if options.max_restarts < 0:
        parser.error("--max-restarts must not be negative")
    if options.rdzv_backend == "c10d" and options.nnodes > 1:
        parser.error("--rdzv-backend=c10d cannot number the machines. Leave it out, and give each its --node-rank")
    if options.rdzv_endpoint:
        options.master_addr, port = options.rdzv_endpoint
        options.master_port = options.master_port if port is None else port
    if options.standalone:
        options.master_addr, options.master_port = "127.0.0.1", None
    if options.log_dir is None and (options.redirects or options.tee):
        options.log_dir = Path(tempfile.mkdtemp(prefix="clorch-logs-"))
        _say(f"logs are in {options.log_dir}")
    return options


def _say(message: str) -> None:
    print(f"clorch.distributed.run: {message}", file=sys.stderr, flush=True)


def _environment(options: argparse.Namespace, local_rank: int, port: int, attempt: int) -> dict[str, str]:
    count = options.nproc_per_node
    rank, size = options.node_rank * count + local_rank, options.nnodes * count
    variables = {
        "RANK": rank,
        "LOCAL_RANK": local_rank,
        "GROUP_RANK": options.node_rank,
        "ROLE_RANK": rank,
        "ROLE_NAME": "default",
        "WORLD_SIZE": size,
        "LOCAL_WORLD_SIZE": count,
        "GROUP_WORLD_SIZE": options.nnodes,
        "ROLE_WORLD_SIZE": size,
        "MASTER_ADDR": options.master_addr,
        "MASTER_PORT": port,
        "TORCHELASTIC_RESTART_COUNT": attempt,
        "TORCHELASTIC_MAX_RESTARTS": options.max_restarts,
        "TORCHELASTIC_RUN_ID": options.rdzv_id,
    }
    # XLA would give every rank a thread for each core, and they would spend their time waking one another.
    defaults = {"OMP_NUM_THREADS": "1", "PJRT_NPROC": str(max(1, cores() // count))} if count > 1 else {}
    return {**defaults, **os.environ, **{name: str(value) for name, value in variables.items()}}


class _Rank:
    """One process, in a process group of its own so that its children can be stopped with it."""

    def __init__(self, options: argparse.Namespace, environment: dict[str, str], reports: Path) -> None:
        self.number, self.report = environment["RANK"], Path(reports, environment["RANK"])
        own_arguments = [] if options.use_env else [f"--local-rank={environment['LOCAL_RANK']}"]
        program = ["-m"] * options.module + [options.training_script, *own_arguments, *options.training_script_args]
        pipe = subprocess.PIPE if options.log_dir else None
        self.process = subprocess.Popen(
            [sys.executable, "-u", "-m", "clorch.distributed._rank", str(os.getpid()), str(self.report), *program],
            env=environment,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        )
        self.copiers: list[threading.Thread] = []
        self.logs: Path | None = None
        if options.log_dir:
            attempt = environment["TORCHELASTIC_RESTART_COUNT"]
            self.logs = options.log_dir / f"attempt_{attempt}" / environment["LOCAL_RANK"]
            self._start_logging(self.logs, options)

    def _start_logging(self, folder: Path, options: argparse.Namespace) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, bit in _STREAMS.items():
            prefix = f"[rank{self.number}]: " if options.tee & bit else None if options.redirects & bit else ""
            arguments = getattr(self.process, name), folder / f"{name}.log", getattr(sys, name).buffer, prefix
            self.copiers.append(threading.Thread(target=_copy, args=arguments, daemon=True))
            self.copiers[-1].start()

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def finish(self) -> None:
        self.process.wait()
        for copier in self.copiers:
            copier.join(1)
        if self.logs and self.report.exists():
            with open(self.logs / "stderr.log", "ab") as log:
                log.write(self.report.read_bytes())

    def failure(self) -> str:
        code = self.process.returncode
        how = f"exited with status {code}" if code > 0 else f"was ended by a signal: {signal.strsignal(-code)}"
        if self.report.exists():
            return f"rank {self.number} failed first:\n{self.report.read_text().rstrip()}"
        return f"rank {self.number} failed first: it {how}"


def _copy(source: IO[bytes], path: Path, console: IO[bytes], prefix: str | None) -> None:
    with source, open(path, "wb", buffering=0) as log:
        for line in source:
            log.write(line)
            if prefix is not None:
                console.write(prefix.encode() + line)
                console.flush()


def _stop(ranks: Sequence[_Rank]) -> None:
    deadline = time.monotonic() + _SECONDS_BEFORE_KILL
    try:
        for rank in ranks:
            rank.send(signal.SIGTERM)
        for rank in ranks:
            with contextlib.suppress(subprocess.TimeoutExpired):
                rank.process.wait(max(0, deadline - time.monotonic()))
    finally:
        for rank in ranks:
            rank.send(signal.SIGKILL)


def _first_to_fail(ranks: Sequence[_Rank]) -> _Rank | None:
    ended: queue.SimpleQueue[int] = queue.SimpleQueue()
    for rank in ranks:
        threading.Thread(target=lambda rank=rank: ended.put(rank.process.wait()), daemon=True).start()
    if not any(ended.get() for _ in ranks):
        return None
    return ranks[_supervision.culprit([rank.process.poll() for rank in ranks], [rank.report for rank in ranks])]


def _attempt(options: argparse.Namespace, attempt: int) -> bool:
    """Run all ranks of this machine once, and say whether they succeeded."""
    ranks: list[_Rank] = []
    with scratch_folder() as reports, _network.reserved_port() as free_port:
        port = options.master_port or (free_port if options.nnodes == 1 else 29500)
        try:
            for local_rank in range(options.nproc_per_node):
                ranks.append(_Rank(options, _environment(options, local_rank, port, attempt), reports))
            failed = _first_to_fail(ranks)
        except BaseException:
            _stop(ranks)
            raise
        if failed:
            _stop(ranks)
        for rank in ranks:
            rank.finish()
        if failed:
            _say(failed.failure())
    return failed is None


def main(args: Sequence[str] | None = None) -> None:
    _run(_options(_parser("run", __doc__), args))


def _run(options: argparse.Namespace) -> None:
    with contextlib.ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                previous = signal.signal(number, lambda received, frame: sys.exit(128 + received))
                handlers.callback(signal.signal, number, previous)
        if not any(_attempt(options, attempt) for attempt in range(options.max_restarts + 1)):
            sys.exit(1)


__getattr__ = missing_names(__name__)

if __name__ == "__main__":
    main()
