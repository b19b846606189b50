"""The ranks take each step of a save or a load together. If it fails on any, it raises on all."""

from __future__ import annotations

import builtins
import traceback
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from clorch.distributed import _groups
from clorch.distributed._errors import DistBackendError
from clorch.distributed._objects import gathered_objects
from clorch.distributed.checkpoint.api import WRAPPED_EXCEPTION, CheckpointException

_T = TypeVar("_T")

# An error as JSON: the name of its nearest built-in class, its text, and its frames.
Report = tuple[str, str, list[Any]]


class Team:
    """Ranks that talk by collectives. Without a group there is one, and nothing is sent."""

    def __init__(self, purpose: str, group: Any, no_dist: bool, coordinator: int = 0) -> None:
        self.group = None if no_dist or not _groups.is_initialized() else _groups.resolved(group)
        self.rank, self.size = (0, 1) if self.group is None else (self.group.rank(), self.group.size())
        self.purpose, self.coordinator = purpose, 0 if self.group is None else coordinator
        if not 0 <= self.coordinator < self.size:
            raise ValueError(f"A group of {self.size} has no coordinator_rank {coordinator}")

    def step(self, name: str, work: Callable[[], _T]) -> list[_T]:
        """What `work` returns on each rank."""
        own: Exception | None = None
        try:
            outcome: tuple[Any, Report | None] = work(), None
        except DistBackendError:  # The others have it too, or cannot be reached.
            raise
        except Exception as error:
            own, outcome = error, (None, report_of(error))
        outcomes = [outcome]
        if self.group is not None and self.size > 1:
            outcomes = gathered_objects(self.group, f"checkpoint.{self.purpose} ({name})", outcome)
        self.raise_any(name, {rank: report for rank, (_, report) in enumerate(outcomes) if report}, own)
        return [result for result, _ in outcomes]

    def raise_any(self, name: str, reports: Mapping[int, Report], own: Exception | None) -> None:
        if reports:
            failures = {rank: _rebuilt(report) for rank, report in sorted(reports.items())}
            if own is not None:
                failures[self.rank] = own, failures[self.rank][1]
            raise CheckpointException(f"The {self.purpose} failed while {name}", failures) from own


def report_of(error: Exception) -> Report:
    """The error itself might not survive pickling."""
    kind = next(kind for kind in type(error).__mro__ if _is_rebuildable(kind))
    text = "\n".join([str(error), *getattr(error, "__notes__", ())])
    frames = [tuple(frame) for frame in traceback.extract_tb(error.__traceback__)]
    return kind.__name__, text if kind is type(error) else f"{type(error).__name__}: {text}", frames


def _is_rebuildable(kind: Any) -> bool:
    is_built_in = isinstance(kind, type) and getattr(builtins, kind.__name__, None) is kind
    return is_built_in and issubclass(kind, Exception) and not issubclass(kind, UnicodeError | BaseExceptionGroup)


def _rebuilt(report: Report) -> WRAPPED_EXCEPTION:
    name, text, frames = report
    kind: Any = getattr(builtins, name, None)
    return (kind if _is_rebuildable(kind) else RuntimeError)(text), traceback.StackSummary.from_list(frames)
