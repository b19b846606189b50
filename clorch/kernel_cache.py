"""The cache of compiled programs. It persists in `CLORCH_CACHE_DIR`, by default the user's cache folder."""

from __future__ import annotations

import dataclasses

from clorch._runtime.execute import accelerating, background, cache, disk, earning

__all__ = ["Stats", "clear", "stats"]


@dataclasses.dataclass(frozen=True)
class Stats:
    """Figures since the process started, or since `clear()`. Each run of an XLA program is one hit or one miss."""

    hits: int
    """Runs of a program that was found in memory or on disk."""
    misses: int
    """Runs that had to compile their program first."""
    count: int
    """Programs held in memory."""
    bytes: int
    """The size of those programs."""
    compile_seconds: float
    """Time spent in the compiler."""

    @property
    def hit_rate(self) -> float:
        """Hits as a fraction of all runs, or 0 before the first."""
        return self.hits / (self.hits + self.misses) if self.hits else 0.0

    def __str__(self) -> str:
        return (
            f"{self.count} programs ({self.bytes / 1e6:.2f} MB), {self.hits} hits, {self.misses} misses, "
            f"hit rate {self.hit_rate:.1%}, {self.compile_seconds:.2f} s compiling"
        )


def stats() -> Stats:
    """How often programs were found and compiled, and how many are in memory now."""
    counters = cache.counters
    return Stats(counters.hits, counters.misses, len(cache.executables), counters.bytes, counters.compile_seconds)


def clear() -> None:
    """Forget every compiled program, in memory and on disk, and reset the figures."""
    background.wait()
    cache.clear()
    disk.clear()
    earning.forget()
    accelerating.forget()
