"""A nested state dict as leaves whose keys are joined by dots, and back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from clorch._core.tensor.base import Tensor

# A string steps into a dict, and a number into a list.
Steps = tuple[str | int, ...]

DEEPEST = 100
_MOST_GAPS = 1 << 20


class Leaf(NamedTuple):
    steps: Steps
    container: Any
    index: Any

    @property
    def value(self) -> Any:
        return self.container[self.index]

    def put(self, value: Any) -> None:
        self.container[self.index] = value


def key_of(steps: Steps) -> str:
    return ".".join(map(str, steps))


def leaves_of(state: Mapping[Any, Any], flatten: bool = True) -> dict[str, Leaf]:
    found: dict[str, Leaf] = {}
    for leaf in walk(state, flatten):
        if flatten and isinstance(leaf.value, Mapping):
            continue
        if (key := key_of(leaf.steps)) in found:
            raise ValueError(f"{list(found[key].steps)} and {list(leaf.steps)} would both have the key {key!r}")
        found[key] = leaf
    return found


def walk(container: Any, flatten: bool = True, above: Steps = ()) -> Iterator[Leaf]:
    """The leaves, and the empty dicts."""
    if len(above) == DEEPEST:
        raise ValueError(f"{key_of(above)[:80]}... holds itself, or nests more than {DEEPEST} levels deep")
    is_list = isinstance(container, list)
    for index, value in enumerate(container) if is_list else container.items():
        steps = (*above, index if is_list else str(index))
        if flatten and _is_opened(value) and value:
            yield from walk(value, flatten, steps)
        else:
            yield Leaf(steps, container, index)


def _is_opened(value: Any) -> bool:
    """A list of plain values is one leaf, so it may come back with another length."""
    if isinstance(value, list):
        return any(isinstance(item, Tensor) or _is_opened(item) for item in value)
    return isinstance(value, Mapping)


def nested(items: Iterable[tuple[Steps, Any]]) -> dict[str, Any]:
    """An item of a list that held no leaf comes back as None."""
    root: dict[str, Any] = {}
    gaps = 0
    for steps, value in items:
        container: Any = root
        for step, following in zip(steps, (*steps[1:], None), strict=True):
            fits = isinstance(container, list if isinstance(step, int) else dict)
            if not fits:
                raise ValueError(f"The key {key_of(steps)!r} leads into a value of another kind")
            if isinstance(step, int) and step >= len(container):
                gaps += step - len(container)
                if gaps > _MOST_GAPS:
                    raise ValueError(f"The checkpoint's lists lack more than {_MOST_GAPS} items")
                container.extend([None] * (step + 1 - len(container)))
            if following is None:
                container[step] = value
            elif (container[step] if isinstance(step, int) else container.get(step)) is None:
                container[step] = [] if isinstance(following, int) else {}
            container = container[step]
    return root
