"""The ranks of a job save and restore together. With no process group there is one rank, and nothing is sent."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from clorch.checkpoint._format import Own, Part
from clorch.distributed._errors import DistBackendError
from clorch.distributed._groups import GroupMember, ProcessGroup, resolved
from clorch.distributed._objects import gathered_objects

_T = TypeVar("_T")


def place() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    world = GroupMember.WORLD
    return (0, 1) if world is None else (world.rank(), world.size())


@contextlib.contextmanager
def _telling_of_errors(world: ProcessGroup, purpose: str) -> Iterator[None]:
    try:
        yield
    except DistBackendError:  # The others have it too, or cannot be reached.
        raise
    except Exception as error:
        gathered_objects(world, purpose, (None, _for_the_others(error, purpose, world.rank())))
        raise


def _results(world: ProcessGroup, purpose: str, own: _T) -> list[_T]:
    results, errors = zip(*gathered_objects(world, purpose, (own, None)), strict=True)
    if failure := next(filter(None, errors), None):
        raise failure
    return list(results)


def together(purpose: str, work: Callable[[], _T]) -> list[_T]:
    """What `work` returns on each rank. If it raises on any, it raises on all, so that they stay in step."""
    if place()[1] == 1:
        return [work()]
    world = resolved(None)
    with _telling_of_errors(world, purpose):
        result = work()
    return _results(world, purpose, result)


def _for_the_others(error: Exception, purpose: str, rank: int) -> Exception:
    """An error that can be pickled, and that the same `except` catches."""
    kinds = (FileNotFoundError, OSError, KeyError, TypeError, ValueError)
    kind = next((kind for kind in kinds if isinstance(error, kind)), RuntimeError)
    return kind(f"{purpose} failed on rank {rank}: {type(error).__name__}: {error}")


def pooled(snapshot: Callable[[], tuple[dict[str, Part], Own]]) -> tuple[dict[str, Part], list[Own]]:
    """Those of the snapshot's parts that are the same on all ranks, and what each rank has besides."""
    if place()[1] == 1:
        parts, own = snapshot()
        return parts, [own]
    world, purpose = resolved(None), "Checkpointer.save (reading the objects)"
    with _telling_of_errors(world, purpose):
        parts, own = snapshot()
    checksums = _results(world, purpose, {name: part.checksum() for name, part in parts.items()})
    shared = {name: part for name, part in parts.items() if len({each.get(name) for each in checksums}) == 1}
    rest = {name: part for name, part in parts.items() if name not in shared}
    return shared, gathered_objects(world, "Checkpointer.save (gathering)", Own(rest | own.objects, own.random))
