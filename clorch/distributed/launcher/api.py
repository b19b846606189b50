"""Runs this machine's part of a job, round after round, until the job succeeds or has no restart left."""

from __future__ import annotations

import dataclasses
import json
import os
import signal
import time
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from clorch.distributed import _network, _supervision
from clorch.distributed._errors import DistError
from clorch.distributed.elastic.multiprocessing.api import SignalException
from clorch.distributed.elastic.multiprocessing.errors import ChildFailedError, ProcessFailure
from clorch.distributed.elastic.rendezvous.api import RendezvousClosedError, RendezvousConnectionError
from clorch.distributed.launcher import _config, _ranks, _venue
from clorch.distributed.launcher._config import LaunchConfig
from clorch.distributed.launcher._output import say
from clorch.distributed.launcher._ranks import Entrypoint
from clorch.distributed.launcher._rendezvous import Rendezvous, Round, Verdict

__all__ = ["LaunchConfig", "elastic_launch", "launch_agent"]

# What the launcher runs a script with. The script's name is the one to show.
RANK_MODULE = "clorch.distributed._rank"


class elastic_launch:
    """Calling it runs `entrypoint`, a function or a program's path, in each rank. It returns their results by rank."""

    def __init__(self, config: LaunchConfig, entrypoint: Entrypoint | None) -> None:
        self._config, self._entrypoint = config, entrypoint

    def __call__(self, *args: Any) -> dict[int, Any]:
        return launch_agent(self._config, self._entrypoint, list(args))


def launch_agent(
    config: LaunchConfig, entrypoint: Entrypoint | None, args: list[Any], health_check_server: Any = None
) -> dict[int, Any]:
    """Raises `ChildFailedError` for a rank of this machine, and a `RendezvousError` for a cause elsewhere."""
    if entrypoint is None or not (callable(entrypoint) or isinstance(entrypoint, str)):
        raise TypeError(f"The entrypoint is a function or a program's path, not {entrypoint!r}")
    if health_check_server is not None:
        raise NotImplementedError("The launcher runs no health check server")
    terms = _config.terms_of(config)
    # Several machines must agree on the name, so only one that is alone can make it up.
    config = dataclasses.replace(
        config, run_id=config.run_id or (str(uuid.uuid4()) if config.max_nodes == 1 else "none")
    )
    if config.numa_options:
        say("the ranks are not bound to the cores near their GPUs: clorch takes NUMA binding as a hint")
    with _supervision.raising_on(_config.handled_signals(config), _signalled), _network.reserved_port() as free_port:
        try:
            store = _venue.open_store(config, terms)
            try:
                return _take_part(Rendezvous(config, terms, store, free_port), config, entrypoint, args)
            finally:
                _venue.close(store)
        except DistError as error:
            raise RendezvousConnectionError(f"The job cannot go on without its rendezvous. {error}") from None


def _signalled(number: int) -> NoReturn:
    raise SignalException(f"process {os.getpid()} got {signal.Signals(number).name}", signal.Signals(number))


def _take_part(rendezvous: Rendezvous, config: LaunchConfig, entrypoint: Entrypoint, args: list[Any]) -> dict[int, Any]:
    with rendezvous:
        while current := rendezvous.next_round():
            _log_event(config, current, "started")
            verdict, failure, results = _run_round(rendezvous, config, current, entrypoint, args)
            _log_event(config, current, verdict.kind)
            if verdict.kind == "done":
                return results
            if failure and verdict.author != rendezvous.own.name:
                say(f"before that of this machine, there was another fault: {verdict.cause}")
            if verdict.is_final and failure:
                raise ChildFailedError(_name_of(entrypoint, args), dict([failure]))
            if verdict.is_final:
                raise RendezvousClosedError(f"The job has failed: {verdict.cause}")
            say(failure[1]._told_of(failure[0]) if failure else verdict.cause)
            say("starting all ranks again" + f" (restart {verdict.restarts})" * (verdict.kind == "failed"))
    say("the job has finished without this machine")
    return {}


class _Outcome(NamedTuple):
    verdict: Verdict
    failure: tuple[int, ProcessFailure] | None
    results: dict[int, Any]


def _run_round(
    rendezvous: Rendezvous, config: LaunchConfig, current: Round, entrypoint: Entrypoint, args: Sequence[Any]
) -> _Outcome:
    with _ranks.running(config, current, entrypoint, args) as ranks:
        verdict, failure, has_finished = None, None, False
        try:
            while verdict is None:
                verdict = rendezvous.watch(config.monitor_interval)
                if not (verdict and verdict.kind == "grown") and (failure := ranks.failure()):
                    verdict = rendezvous.report_failure(failure[1]._told_of(failure[0]))
                elif not (verdict or has_finished) and (has_finished := ranks.have_succeeded()):
                    verdict = rendezvous.report_success()
        except SignalException as error:  # The others hear of it before this machine's ranks fail theirs.
            rendezvous.abandon(error)
            raise
        if failure:  # Its error file is whole only once it has ended.
            ranks.stop(signal.SIGTERM)
            failure = ranks.failure()
        return _Outcome(verdict, failure, ranks.results() if verdict.kind == "done" else {})


def _name_of(entrypoint: Entrypoint, args: Sequence[Any]) -> str:
    if not isinstance(entrypoint, str):
        return str(getattr(entrypoint, "__name__", entrypoint))
    if not os.path.basename(entrypoint).startswith("python"):
        return entrypoint
    return next((each for each in map(str, args) if each != RANK_MODULE and not each.startswith("-")), entrypoint)


def _log_event(config: LaunchConfig, current: Round, state: str) -> None:
    if config.event_log_handler == "console":
        place = {"group_rank": current.group_rank, "machines": len(current.members), "restarts": current.restarts}
        say(json.dumps({"state": state, "run_id": config.run_id, "role": config.role, "time": time.time(), **place}))
