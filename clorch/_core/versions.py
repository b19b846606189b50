"""The type of `__version__`, and the CUDA version that JAX was installed for."""

from __future__ import annotations

import importlib.util
import math
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

_PATTERN = re.compile(
    r"v?(?P<release>\d+(?:\.\d+)*)(?:[.-]?(?P<stage>a|b|rc)(?P<serial>\d*))?"
    r"(?:[.-]?post(?P<post>\d+))?(?:[.-]?dev(?P<dev>\d+))?(?:\+(?P<local>[a-z0-9._-]+))?"
)


def _rank(version: Any) -> tuple[Any, ...] | None:
    """A key that sorts as PEP 440 does, or None for what is not a version."""
    is_sequence = isinstance(version, Iterable) and not isinstance(version, str)
    found = _PATTERN.fullmatch(".".join(map(str, version)) if is_sequence else str(version).strip().lower())
    if found is None or isinstance(version, int | float):
        return None
    release = [int(number) for number in found["release"].split(".")]
    while release and not release[-1]:
        release.pop()
    stage = found["stage"] or ("" if found["dev"] and not found["post"] else "z")
    parts = re.findall(r"[^._-]+", found["local"] or "")
    local = [(part.isdigit(), int(part) if part.isdigit() else part) for part in parts]
    return release, stage, int(found["serial"] or 0), int(found["post"] or -1), float(found["dev"] or math.inf), local


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[str, Any], bool]:
    def method(self: str, other: Any) -> bool:
        ours, theirs = _rank(self), _rank(other)
        return compare(str(self), other) if ours is None or theirs is None else compare(ours, theirs)

    return method


class TorchVersion(str):
    """A string that compares as a version, with other strings and with tuples such as `(2, 1)`."""

    __slots__ = ()
    __hash__ = str.__hash__
    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)


def cuda_version() -> str | None:
    """The CUDA release series of JAX's plug-in, as "12.0", or None if there is no plug-in."""
    return next((f"{major}.0" for major in (13, 12) if importlib.util.find_spec(f"jax_cuda{major}_plugin")), None)
