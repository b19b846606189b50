"""Named tuples of results, which `torch.return_types` offers."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from clorch._runtime.system.naming import shown_in

by_name: dict[str, type[tuple[Any, ...]]] = {}


def named_result(name: str, fields: str) -> type[tuple[Any, ...]]:
    """A tuple type whose items can also be read by the space-separated `fields`."""
    names = tuple(fields.split())

    def show(self: tuple[Any, ...]) -> str:
        items = ",\n".join(f"{field}={item!r}" for field, item in zip(names, self, strict=True))
        return f"torch.return_types.{name}(\n{items})"

    def make(cls: Any, items: Iterable[Any] = (), hidden_fields: Any = None) -> Any:
        """PyTorch's pickles pass the second argument, which is always empty."""
        return tuple.__new__(cls, items)

    members: dict[str, Any] = {field: property(operator.itemgetter(index)) for index, field in enumerate(names)}
    members |= {"__module__": "clorch.return_types", "__slots__": (), "__repr__": show, "__match_args__": names}
    kind = type(name, (tuple,), members | {"__new__": make, "n_fields": len(names)})
    return by_name.setdefault(name, shown_in("torch.return_types")(kind))
