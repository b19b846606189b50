"""A table whose keys come a part at a time, so that looking one up allocates nothing."""

from __future__ import annotations

from typing import Any

# Past these it starts afresh, so that ever new sizes do not use ever more memory.
_MOST_ENTRIES, _MOST_BRANCHES = 1 << 12, 1 << 15
_END = object()


class Memo:
    """A search starts at `root`, takes a `branch` for each part, and ends with `found` or `keep`."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.root: dict[Any, Any] = {}
        self.branches = self.entries = 0

    def branch(self, level: dict[Any, Any], part: Any) -> dict[Any, Any]:
        below: dict[Any, Any] | None = level.get(part)
        if below is None:
            below = level[part] = {}
            self.branches += 1
            if self.branches > _MOST_BRANCHES:
                self.clear()
        return below

    def found(self, level: dict[Any, Any]) -> Any:
        return level.get(_END)

    def keep(self, level: dict[Any, Any], entry: Any) -> Any:
        level[_END] = entry
        self.entries += 1
        if self.entries > _MOST_ENTRIES:
            self.clear()
        return entry
