"""The containers in a node's arguments. An edit in place would go unseen by the nodes' lists of users."""

from __future__ import annotations

from typing import Any, NoReturn

from clorch.utils._pytree import register_pytree_node

__all__ = ["immutable_dict", "immutable_list"]


def _refuse(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError(f"An {type(self).__name__} cannot be changed. Assign a new value to node.args or node.kwargs")


class immutable_list(list[Any]):
    __delitem__ = __iadd__ = __imul__ = __setitem__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)


class immutable_dict(dict[Any, Any]):
    __delitem__ = __ior__ = __setitem__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


register_pytree_node(immutable_list, lambda items: (list(items), None), lambda items, _: immutable_list(items))
register_pytree_node(
    immutable_dict,
    lambda entries: (list(entries.values()), list(entries)),
    lambda values, keys: immutable_dict(zip(keys, values, strict=True)),
)
