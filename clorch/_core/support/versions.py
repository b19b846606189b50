"""The type of `__version__`, and the CUDA version that JAX was installed for."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Callable, Iterable
from typing import Any

from clorch._runtime.system.naming import shown_in


def _comparison(name: str) -> Callable[[str, Any], bool]:
    def method(self: str, other: Any) -> bool:
        from packaging.version import InvalidVersion, Version

        if isinstance(other, Version | Iterable):
            text = str(other) if isinstance(other, Version | str) else ".".join(map(str, other))
            with contextlib.suppress(InvalidVersion):
                return getattr(Version(self), name)(Version(text))
        return getattr(str, name)(self, other)

    return method


@shown_in("torch.torch_version")
class TorchVersion(str):
    """A string that compares as a version, with other strings and with tuples such as `(2, 1)`."""

    __slots__ = ()
    __hash__ = str.__hash__
    # As in PyTorch, != compares the text.
    __eq__ = _comparison("__eq__")
    __lt__ = _comparison("__lt__")
    __le__ = _comparison("__le__")
    __gt__ = _comparison("__gt__")
    __ge__ = _comparison("__ge__")


def cuda_version() -> str | None:
    """The CUDA release series of JAX's plug-in, as "12.0", or None if there is no plug-in."""
    return next((f"{major}.0" for major in (13, 12) if importlib.util.find_spec(f"jax_cuda{major}_plugin")), None)
