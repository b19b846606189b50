"""`torch.utils.weak`. Python's own weak dictionaries compare keys with `==`, which gives a tensor."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, MutableMapping
from typing import Any


class WeakIdKeyDictionary(MutableMapping[Any, Any]):
    def __init__(self, dict: Any = None) -> None:
        self._entries: MutableMapping[int, tuple[weakref.ref[Any], Any]] = {}
        self.update(dict or ())

    def __getitem__(self, key: Any) -> Any:
        if id(key) not in self._entries:
            raise KeyError(key)
        return self._entries[id(key)][1]

    def __setitem__(self, key: Any, value: Any) -> None:
        owner, identity = weakref.ref(self), id(key)

        def forget(reference: Any) -> None:
            if (alive := owner()) is not None:
                alive._entries.pop(identity, None)

        self._entries[identity] = weakref.ref(key, forget), value

    def __delitem__(self, key: Any) -> None:
        if self._entries.pop(id(key), None) is None:
            raise KeyError(key)

    def __iter__(self) -> Iterator[Any]:
        return iter([key for reference, _ in list(self._entries.values()) if (key := reference()) is not None])

    def __len__(self) -> int:
        return len(self._entries)
