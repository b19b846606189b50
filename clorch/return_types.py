"""The named tuples that ops such as `max` and `sort` return. Each op adds its own as it is defined."""

from typing import Any as _Any

from clorch import linalg as _linalg  # noqa: F401  Some of its ops load only with it.
from clorch._core.dispatch.results import by_name as _by_name
from clorch._core.support.missing import missing_names as _missing_names


def __getattr__(name: str) -> _Any:
    if name == "__all__":
        return __dir__()
    return _by_name.get(name) or _missing_names(__name__)(name)


def __dir__() -> list[str]:
    return sorted(_by_name)
