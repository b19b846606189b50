"""What a suite records from PyTorch. None of it needs PyTorch to be loaded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

DTYPES = ("float32", "float64", "bfloat16", "int64", "bool", "complex64", "float8_e4m3fn")
# Bad inputs come with dtypes of their own, so they are recorded under this name in place of one.
BAD_INPUTS = "bad-inputs"
ANY_DTYPE = "any"  # For an entry that computes nothing.


@dataclass(frozen=True)
class Entry:
    suite: str
    name: str
    path: str  # What a library must have, below its top module, for the entry not to be missing.
    dtypes: tuple[str, ...]
    checks: tuple[str, ...]


class Trial(NamedTuple):
    """One way to call a sample: a probe, and the form of the op that it calls."""

    probe: str
    form: str


@dataclass
class Case:
    """A sample in portable form, and what PyTorch did in each trial of it."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    expected: dict[Trial, Any]
    differentiated: Any = None  # Picks the part of the result whose gradient is defined.
    out: Any = None
    random: bool = False


@dataclass
class Recording:
    """The first cases of an entry for one dtype, in a seeded order."""

    suite: str
    name: str
    forms: dict[str, Any]
    tolerances: dict[str, tuple[float, float]]  # (rtol, atol) by dtype, and under "float" for Python's numbers.
    cases: list[Case]
    total: int
