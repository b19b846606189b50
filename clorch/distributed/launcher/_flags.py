"""The command line of `torchrun`. The variable `PET_NAME` stands in for each flag `--name`."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Sequence
from typing import Any

from clorch.distributed.launcher._config import DEFAULT_SIGNALS, AffinityMode


def _filters(text: str) -> list[str]:
    return [each.replace(",,", ",") for each in re.findall("(?:,,|[^,])+", text)]


def _add_flags(flag: Any) -> None:
    switch = {"action": "store_true"}
    flag("nnodes", default="1:1", help="machines in the job: a number, or MIN:MAX with c10d")
    flag("nproc_per_node", default="1", help="processes on this machine: a number, gpu, cpu or auto")
    flag("rdzv_backend", default="static", help="static, where each machine is given its --node-rank, or c10d")
    flag("rdzv_endpoint", default="", help="host:port where the machines meet, in place of --master-addr and its port")
    flag("rdzv_id", default="none", help="the job's name, which all its machines give alike")
    flag("rdzv_conf", default="", help="key=value,... such as join_timeout=900,last_call_timeout=30,is_host=1")
    flag("standalone", **switch, help="one machine and a free port, whatever the flags above say of the rendezvous")
    flag("node_rank", type=int, default=0, help="this machine's number, from 0")
    flag("master_addr", default="127.0.0.1", help="the address of machine 0")
    flag("master_port", type=int, help="a port on machine 0 (default: a free one for one machine, else 29500)")
    flag("local_addr", help="the address by which the other machines reach this one")
    flag("role", default="default", help="a name for this machine's ranks, which have a ROLE_RANK among their kind")
    flag("max_restarts", type=int, default=0, help="how often to start all ranks again after a failure")
    flag("monitor_interval", type=float, default=0.1, help="seconds between looks at the ranks")
    flag("signals_to_handle", default=DEFAULT_SIGNALS, help="signals that stop the launcher, which passes them on")
    flag("shutdown_timeout", type=int, help="seconds that ranks get to stop before they are killed (default: 30)")
    flag("module", "-m", **switch, help="run the script as a module")
    flag("no_python", **switch, help="run the script as a program")
    flag("run_path", **switch, help="run the script with runpy.run_path, in processes that --start-method makes")
    flag("start_method", default="spawn", choices=["spawn", "fork", "forkserver"], help="for --run-path")
    flag("virtual_local_rank", **switch, help="give each rank LOCAL_RANK=0, and only its own GPU")
    flag("numa_binding", choices=[mode.value for mode in AffinityMode], help="a speed hint, which binds nothing")
    flag("log_dir", help="where logs and error files go, in a new folder for each run")
    flag("redirects", "-r", default="0", help="log and do not show: 1 stdout, 2 stderr, 3 both, or 0:1,1:3 by rank")
    flag("tee", "-t", default="0", help="log, and show with the role and local rank in front")
    flag("local_ranks_filter", default="", help="show only the output of these local ranks, such as 0,1")
    for stream in ("stdout", "stderr"):
        purpose = f"copy the lines of --tee that hold any of these words to filtered_{stream}.log. ',,' is a comma"
        flag(f"duplicate_{stream}_filters", type=_filters, default=[], help=purpose)
    flag("logs_specs", help="an entry point of the group torchrun.logs_specs, which places the logs")
    flag("event_log_handler", default="null", help="console prints a line of JSON when ranks start and end")


def _variable_for(name: str) -> str:
    return f"PET_{name.upper()}"


def make_parser(module: str, description: str | None) -> argparse.ArgumentParser:
    # argparse's abbreviations would also look at the script's arguments.
    parser = argparse.ArgumentParser(f"python -m clorch.distributed.{module}", None, description, allow_abbrev=False)

    def flag(name: str, *short: str, **settings: Any) -> None:
        spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        action = parser.add_argument(*short, *spellings, **settings)
        if text := os.environ.get(_variable_for(name)):
            action.default = _value_of(text, action, parser)

    _add_flags(flag)
    parser.add_argument("training_script")
    parser.add_argument("training_script_args", nargs=argparse.REMAINDER)
    return parser


def _value_of(text: str, action: Any, parser: argparse.ArgumentParser) -> Any:
    """What a flag's variable says. argparse would not check a default against the choices."""
    try:
        value = bool(int(text)) if action.nargs == 0 else (action.type or str)(text)
    except ValueError as error:
        parser.error(f"{_variable_for(action.dest)}: {error}")
    if action.choices and value not in action.choices:
        parser.error(f"{_variable_for(action.dest)} is one of {list(action.choices)}, not {text}")
    return value


def variables_in_use(parser: argparse.ArgumentParser) -> list[str]:
    return [name for action in parser._actions if os.environ.get(name := _variable_for(action.dest))]


def spelled_out(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> list[str]:
    """Completes the flags before the script, since job files often have `--nnode` or `--nproc`."""
    known, words, index = parser._option_string_actions, list(arguments), 0
    while index < len(words) and words[index].startswith("-") and words[index] != "--":
        name, equals, value = words[index].partition("=")
        meant = {known[name]} if name in known else {known[each] for each in known if each.startswith(name)}
        if len(meant) == 1:
            action = meant.pop()
            words[index] = action.option_strings[-1] + equals + value
            index += action.nargs != 0 and not equals
        index += 1
    return words
