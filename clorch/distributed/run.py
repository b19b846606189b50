"""Starts this machine's ranks of a job, with the flags and the environment of `torchrun`."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import pkgutil
import sys
from collections.abc import Sequence
from typing import Any

from clorch._core.support.missing import missing_names
from clorch._runtime.ir import devices
from clorch._runtime.system.thread_count import cores
from clorch.distributed import _network
from clorch.distributed.elastic.multiprocessing.api import DefaultLogsSpecs, LogsSpecs, SignalException, Std
from clorch.distributed.elastic.multiprocessing.errors import ChildFailedError, record
from clorch.distributed.elastic.rendezvous.api import RendezvousError
from clorch.distributed.launcher import _config, _flags
from clorch.distributed.launcher._output import say
from clorch.distributed.launcher._ranks import Entrypoint
from clorch.distributed.launcher.api import RANK_MODULE, LaunchConfig, launch_agent

__all__ = [
    "config_from_args",
    "determine_local_world_size",
    "get_args_parser",
    "main",
    "parse_args",
    "parse_min_max_nnodes",
    "run",
]


def get_args_parser() -> argparse.ArgumentParser:
    return _flags.make_parser("run", __doc__)


def parse_args(args: Sequence[str] | None) -> argparse.Namespace:
    return _parsed(get_args_parser(), args)


def _parsed(parser: argparse.ArgumentParser, args: Sequence[str] | None) -> argparse.Namespace:
    return parser.parse_args(_flags.spelled_out(parser, sys.argv[1:] if args is None else args))


def parse_min_max_nnodes(nnodes: str) -> tuple[int, int]:
    counts = str(nnodes).split(":")
    if len(counts) > 2 or not all(count.strip().isdecimal() for count in counts):
        raise ValueError(f"--nnodes is a number or MIN:MAX, not {nnodes!r}")
    return int(counts[0]), int(counts[-1])


def determine_local_world_size(nproc_per_node: str) -> int:
    if str(nproc_per_node).strip().isdecimal():
        return int(nproc_per_node)
    if nproc_per_node not in ("gpu", "auto", "cpu"):
        raise ValueError(f"--nproc-per-node is a number, gpu, cpu or auto, not {nproc_per_node!r}")
    gpus = 0 if nproc_per_node == "cpu" else devices.gpu_count()
    if nproc_per_node == "gpu" and not gpus:
        raise ValueError("--nproc-per-node=gpu gives no processes, because JAX finds no GPU")
    return gpus or cores()


def _rendezvous_of(args: argparse.Namespace, machines: int) -> dict[str, Any]:
    settings: dict[str, Any] = {"rank": int(args.node_rank or 0)}
    for entry in filter(str.strip, (args.rdzv_conf or "").split(",")):
        key, _, value = map(str.strip, entry.partition("="))
        if not key or not value:
            raise ValueError(f"--rdzv-conf is key=value,key=value, not {args.rdzv_conf!r}")
        settings[key] = value
    if args.standalone:
        if machines > 1:
            raise ValueError(f"--standalone is for one machine, but --nnodes is {args.nnodes}")
        return {"rdzv_backend": "c10d", "rdzv_configs": settings | {"store_type": "tcp", "is_host": True}}
    endpoint = args.rdzv_endpoint or ""
    if settings.get("store_type") != "file":
        host, port = _config.split_endpoint(endpoint) if endpoint else (args.master_addr.strip("[]"), None)
        port = args.master_port if port is None else port
        endpoint = _network.with_port(host, port) if port is not None else f"[{host}]" if ":" in host else host
    name = "" if args.rdzv_id == "none" else args.rdzv_id
    return {"run_id": name, "rdzv_backend": args.rdzv_backend, "rdzv_endpoint": endpoint, "rdzv_configs": settings}


def _streams(args: argparse.Namespace, flag: str) -> Std | dict[int, Std]:
    try:
        return Std.from_str(str(getattr(args, flag)))
    except ValueError as error:
        raise ValueError(f"--{flag}: {error}") from None


def _logs_of(args: argparse.Namespace) -> LogsSpecs:
    kind: Any = DefaultLogsSpecs
    if args.logs_specs not in (None, "default"):
        found = importlib.metadata.entry_points(group="torchrun.logs_specs", name=args.logs_specs)
        if not found:
            raise ValueError(f"--logs-specs: the group torchrun.logs_specs has no entry point {args.logs_specs!r}")
        kind = next(iter(found)).load()
    shown = [each.strip() for each in str(args.local_ranks_filter or "").split(",") if each.strip()]
    if not all(map(str.isdecimal, shown)):
        raise ValueError(f"--local-ranks-filter lists local ranks, such as 0,1, not {args.local_ranks_filter!r}")
    redirects, tee = _streams(args, "redirects"), _streams(args, "tee")
    if not tee and (args.duplicate_stdout_filters or args.duplicate_stderr_filters):
        raise ValueError(
            "--duplicate-stdout-filters and --duplicate-stderr-filters copy what --tee shows, so give that"
        )
    specs: LogsSpecs = kind(
        log_dir=args.log_dir, redirects=redirects, tee=tee, local_ranks_filter=set(map(int, shown)) or None
    )
    if not args.log_dir and specs.root_log_dir:
        say(f"logs are in {specs.root_log_dir}")
    return specs


def _program_of(args: argparse.Namespace) -> tuple[Entrypoint, list[str]]:
    local_rank = [] if getattr(args, "use_env", True) else ["--local-rank=${local_rank}"]
    program = [args.training_script, *local_rank, *args.training_script_args]
    if args.module and (args.no_python or args.run_path):
        raise ValueError("--module cannot go with --no-python or --run-path")
    if args.run_path:
        return pkgutil.resolve_name(f"{RANK_MODULE}:run_script_path"), program
    manner = ["--no-python"] if args.no_python else ["-m"] if args.module else []
    return os.environ.get("PYTHON_EXEC") or sys.executable, ["-u", "-m", RANK_MODULE, *manner, *program]


def config_from_args(args: argparse.Namespace) -> tuple[LaunchConfig, Entrypoint, list[str]]:
    """Other launchers fill in `args` themselves, so a number may come as text and text as a number."""
    least, most = parse_min_max_nnodes(args.nnodes)
    entrypoint, arguments = _program_of(args)
    config = LaunchConfig(
        min_nodes=least,
        max_nodes=most,
        nproc_per_node=determine_local_world_size(args.nproc_per_node),
        **_rendezvous_of(args, most),
        role=args.role,
        max_restarts=int(args.max_restarts),
        monitor_interval=float(args.monitor_interval),
        start_method=args.start_method,
        log_line_prefix_template=os.environ.get("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE"),
        local_addr=args.local_addr,
        event_log_handler=args.event_log_handler,
        numa_options=args.numa_binding and _config.NumaOptions(_config.AffinityMode(args.numa_binding)),
        signals_to_handle=args.signals_to_handle,
        duplicate_stdout_filters=args.duplicate_stdout_filters,
        duplicate_stderr_filters=args.duplicate_stderr_filters,
        virtual_local_rank=args.virtual_local_rank,
        shutdown_timeout=args.shutdown_timeout,
    )
    _config.terms_of(config)
    config.logs_specs = _logs_of(args)  # Last, because it may make a folder.
    return config, entrypoint, arguments


def run(args: argparse.Namespace) -> None:
    launch_agent(*config_from_args(args))


def main(args: Sequence[str] | None = None) -> None:
    _main(get_args_parser(), args)


def _main(parser: argparse.ArgumentParser, args: Sequence[str] | None) -> None:
    """Says what went wrong and exits, where `run` raises."""
    try:
        job = config_from_args(_parsed(parser, args))
    except (NotADirectoryError, ValueError) as error:
        variables = ", ".join(_flags.variables_in_use(parser))
        parser.error(f"{error}. The environment sets {variables}" if variables else str(error))
    try:
        record(launch_agent)(*job)
    except SignalException as error:
        sys.exit(128 + error.sigval)
    except (ChildFailedError, RendezvousError) as error:
        say(str(error))
        sys.exit(1)


__getattr__ = missing_names(__name__)

if __name__ == "__main__":
    main()
