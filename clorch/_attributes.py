"""A tensor's `__dict__` holds both clorch's own fields and the attributes that a script gives it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from clorch._core.tensor import Tensor

FIELDS = frozenset(
    name
    for name in (*Tensor.__annotations__, *vars(Tensor))
    if name.startswith("_") and not callable(vars(Tensor).get(name))
)

whole_dict: Callable[[Tensor], dict[str, Any]] = vars(Tensor)["__dict__"].__get__


class ScriptAttributes(MutableMapping[str, Any]):
    """A live view that does not list the fields, so that copying it to another tensor copies no data or gradient."""

    def __init__(self, tensor: Tensor) -> None:
        self._whole = whole_dict(tensor)

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def __getitem__(self, name: str) -> Any:
        return self._whole[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._whole[name] = value

    def __delitem__(self, name: str) -> None:
        del self._whole[name]

    def __repr__(self) -> str:
        return repr(self.copy())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)

    def copy(self) -> dict[str, Any]:
        return {name: value for name, value in self._whole.items() if name not in FIELDS}


def replace_script_attributes(tensor: Tensor, attributes: Any) -> None:
    kept = {name: value for name, value in attributes.items() if name not in FIELDS}
    view = ScriptAttributes(tensor)
    view.clear()
    view.update(kept)
