"""A run's directory. A checkpoint appears in it, and leaves it, by one rename."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from clorch._checkpointing.disk import sync, sync_all
from clorch._runtime.system.drafts import scratch_folder

_NAME = re.compile(r"([0-9]+)-step-([0-9]+)")


class Entry(NamedTuple):
    """`number` counts the saves, so that the latest is known even after a run went back to an earlier step."""

    number: int
    step: int
    path: Path


def entries(directory: Path) -> list[Entry]:
    """The checkpoints, oldest first."""
    names = os.listdir(directory) if directory.exists() else []
    matches = filter(None, map(_NAME.fullmatch, names))
    return sorted(Entry(int(match[1]), int(match[2]), directory / match[0]) for match in matches)


@contextlib.contextmanager
def adding(directory: Path, step: int) -> Iterator[Path]:
    """An empty folder, which becomes the latest checkpoint once all that is in it has reached the disk."""
    with scratch_folder(directory) as scratch:
        draft = scratch / "draft"
        draft.mkdir()
        yield draft
        sync_all(draft)
        number = max((entry.number for entry in entries(directory)), default=0) + 1
        draft.rename(directory / f"{number:06}-step-{step}")
        sync(directory)


def remove(entry: Entry) -> None:
    with scratch_folder(entry.path.parent) as scratch:
        entry.path.rename(scratch / "removed")
