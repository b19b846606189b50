"""Properties that many distributions and transforms declare."""

from __future__ import annotations

import operator
from typing import Any

from clorch._operators.factories import full_like


def forwarded(path: str) -> Any:
    """A property that reads another attribute, such as `"base_dist.loc"`."""
    return property(operator.attrgetter(path))


def filled(value: float, like: str) -> Any:
    """A property that is `value` everywhere, in the shape of the attribute `like`."""
    return property(lambda self: full_like(getattr(self, like), value))


def unimplemented(name: str) -> Any:
    def refuse(self: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not implement {name}")

    return property(refuse)
