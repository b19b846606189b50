"""What the launcher is told to do, and whether that makes sense."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import math
import os
import signal
import urllib.parse
from typing import Any, NamedTuple

from clorch.distributed import _network
from clorch.distributed.elastic.multiprocessing.api import DefaultLogsSpecs, LogsSpecs

DEFAULT_SIGNALS = "SIGTERM,SIGINT,SIGHUP,SIGQUIT"
DEFAULT_PORTS = {"static": 29500, "c10d": 29400}
# The keys of `--rdzv-conf` that are numbers, with their defaults.
_NUMBERS = {
    "join_timeout": 900.0,
    "last_call_timeout": 30.0,
    "close_timeout": 30.0,
    "read_timeout": 60.0,
    "heartbeat_timeout": 5.0,
    "keep_alive_interval": 5.0,
    "keep_alive_max_attempt": 3.0,
}
_OTHER_KEYS = ("is_host", "rank", "store_type", "timeout", "use_libuv")
_TRUTHS = dict.fromkeys(("1", "true", "t", "yes", "y"), True) | dict.fromkeys(("0", "false", "f", "no", "n"), False)


class AffinityMode(enum.StrEnum):
    NODE = "node"
    SOCKET = "socket"
    EXCLUSIVE = "exclusive"
    CORE_COMPLEX = "core-complex"


@dataclasses.dataclass(frozen=True)
class NumaOptions:
    """A speed hint. The launcher says that it binds nothing."""

    affinity_mode: AffinityMode
    should_fall_back_if_binding_fails: bool = False


@dataclasses.dataclass
class LaunchConfig:
    """The flags of `torchrun`. With the static backend, `rdzv_configs["rank"]` is this machine's number."""

    min_nodes: int
    max_nodes: int
    nproc_per_node: int
    logs_specs: LogsSpecs | None = None
    run_id: str = ""
    role: str = "default_role"
    rdzv_endpoint: str = ""
    rdzv_backend: str = "etcd"
    rdzv_configs: dict[str, Any] = dataclasses.field(default_factory=dict)
    rdzv_timeout: int = -1
    max_restarts: int = 3
    monitor_interval: float = 0.1
    start_method: str = "spawn"
    log_line_prefix_template: str | None = None
    metrics_cfg: dict[str, str] = dataclasses.field(default_factory=dict)
    local_addr: str | None = None
    event_log_handler: str = "null"
    numa_options: NumaOptions | None = None
    signals_to_handle: str = DEFAULT_SIGNALS
    duplicate_stdout_filters: list[str] | None = None
    duplicate_stderr_filters: list[str] | None = None
    virtual_local_rank: bool = False
    shutdown_timeout: int | None = None

    def __post_init__(self) -> None:
        if self.rdzv_timeout != -1:
            self.rdzv_configs["timeout"] = self.rdzv_timeout
        self.rdzv_configs.setdefault("timeout", int(_NUMBERS["join_timeout"]))
        if self.logs_specs is None:
            self.logs_specs = DefaultLogsSpecs()
        if self.shutdown_timeout is None:
            self.shutdown_timeout = int(os.environ.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", 30))
        if self.shutdown_timeout < 0:
            raise ValueError(f"--shutdown-timeout must not be negative, but it is {self.shutdown_timeout}")


class Terms(NamedTuple):
    """Where and how patiently the machines meet. With a `path` they meet in that file."""

    host: str
    port: int
    path: str | None
    is_host: bool | None
    node_rank: int
    join_timeout: float
    last_call_timeout: float
    close_timeout: float
    read_timeout: float
    heartbeat_timeout: float
    keep_alive_interval: float
    keep_alive_max_attempt: float


def split_endpoint(text: str) -> tuple[str, int | None]:
    if not text.strip():
        return _network.LOOPBACK, None
    with contextlib.suppress(ValueError):
        url = urllib.parse.urlsplit(f"//{text.strip()}")
        if url.hostname and url.netloc == text.strip() and "@" not in text:
            return url.hostname, url.port
    raise ValueError(f"--rdzv-endpoint is host, host:port or [IPv6 address]:port, not {text!r}")


def handled_signals(config: LaunchConfig) -> list[signal.Signals]:
    names = [name.strip() for name in config.signals_to_handle.split(",") if name.strip()]
    if wrong := [name for name in names if name not in signal.Signals.__members__ or name in ("SIGKILL", "SIGSTOP")]:
        raise ValueError(f"--signals-to-handle names {', '.join(wrong)}, which cannot be handled here")
    return [signal.Signals[name] for name in names]


def visible_gpus(count: int) -> list[str]:
    """One for each of `count` ranks, named as `CUDA_VISIBLE_DEVICES` would."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    names = [name.strip() for name in listed.split(",") if name.strip()]
    if len(names) < count:
        raise ValueError(f"--virtual-local-rank needs {count} GPUs, but CUDA_VISIBLE_DEVICES is {listed!r}")
    return names


def _check(config: LaunchConfig) -> None:
    least, most, is_static = config.min_nodes, config.max_nodes, config.rdzv_backend == "static"
    if config.rdzv_backend not in DEFAULT_PORTS:
        raise ValueError(f"--rdzv-backend is static or c10d, not {config.rdzv_backend!r}. c10d needs no other server")
    if not 0 < least <= most:
        raise ValueError(f"--nnodes is a positive number, or MIN:MAX with MIN at most MAX, not {least}:{most}")
    if is_static and least < most:
        raise ValueError(f"--nnodes={least}:{most} needs --rdzv-backend=c10d. A static job has a fixed size")
    if config.nproc_per_node < 1:
        raise ValueError(f"--nproc-per-node={config.nproc_per_node} gives no processes")
    if config.max_restarts < 0:
        raise ValueError(f"--max-restarts must not be negative, but it is {config.max_restarts}")
    if not 0 < config.monitor_interval < math.inf:
        raise ValueError(f"--monitor-interval must be positive, but it is {config.monitor_interval}")
    if config.event_log_handler not in ("null", "console"):
        raise ValueError(f"--event-log-handler is null or console, not {config.event_log_handler!r}")
    if config.metrics_cfg:
        raise NotImplementedError("The launcher publishes no metrics. Leave out metrics_cfg")
    if config.virtual_local_rank:
        visible_gpus(config.nproc_per_node)
    handled_signals(config)


def _number(settings: dict[str, Any], key: str) -> float:
    with contextlib.suppress(TypeError, ValueError):
        number = float(settings.get(key, _NUMBERS[key]))
        if 0 < number < 1e9 or (number == 0 and key in ("last_call_timeout", "close_timeout")):
            return number
    raise ValueError(f"In --rdzv-conf, {key} is a positive number, not {settings[key]!r}")


def terms_of(config: LaunchConfig) -> Terms:
    """Raises if anything in `config` cannot be done."""
    _check(config)
    settings, is_static = dict(config.rdzv_configs), config.rdzv_backend == "static"
    if unknown := settings.keys() - {*_NUMBERS, *_OTHER_KEYS}:
        raise ValueError(f"--rdzv-conf takes {', '.join([*_NUMBERS, *_OTHER_KEYS])}, but not {min(unknown)!r}")
    settings.setdefault("join_timeout", settings.get("timeout", _NUMBERS["join_timeout"]))
    numbers = {key: _number(settings, key) for key in _NUMBERS}
    if is_static and config.max_nodes > 1 and "rank" not in settings:
        raise ValueError("A static rendezvous needs this machine's number as rdzv_configs['rank']")
    node_rank = int(settings.get("rank", 0))
    if is_static and not 0 <= node_rank < config.max_nodes:
        raise ValueError(f"--node-rank must be at least 0 and less than --nnodes, but it is {node_rank}")
    said_of_host = str(settings.get("is_host", "")).lower()
    if said_of_host and said_of_host not in _TRUTHS:
        raise ValueError(f"In --rdzv-conf, is_host is true or false, not {said_of_host!r}")
    is_host = _TRUTHS.get(said_of_host, node_rank == 0 if is_static else None)
    store_type = str(settings.get("store_type", "tcp")).lower()
    if store_type == "file" and config.rdzv_endpoint:
        return Terms("", 0, config.rdzv_endpoint, False, node_rank, **numbers)
    if store_type != "tcp":
        raise ValueError(f"In --rdzv-conf, store_type is tcp, or file with a path as --rdzv-endpoint: {store_type!r}")
    host, port = split_endpoint(config.rdzv_endpoint)
    if port is None:  # A job that is alone need not take a port that another may want.
        port = 0 if config.max_nodes == 1 and is_host is not False else DEFAULT_PORTS[config.rdzv_backend]
    if port == 0 and config.max_nodes > 1:
        raise ValueError("Several machines cannot meet at port 0. Give --rdzv-endpoint or --master-port another")
    return Terms(host, port, None, is_host, node_rank, **numbers)
