"""What every store can do, and the store that puts a prefix before each key of another."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import NoReturn

Text = str | bytes | bytearray

DEFAULT_TIMEOUT = timedelta(seconds=300)


def as_bytes(text: Text) -> bytes:
    if not isinstance(text, Text):
        raise TypeError(f"A store's keys and values are strings or bytes, not {type(text).__name__}")
    return text.encode(errors="surrogateescape") if isinstance(text, str) else bytes(text)


def as_str(text: Text) -> str:
    return as_bytes(text).decode(errors="surrogateescape")


def each_as_bytes(texts: Sequence[Text]) -> list[bytes]:
    if isinstance(texts, Text):
        raise TypeError(f"Give a list of keys or values, not the single {texts!r:.80}")
    return [as_bytes(text) for text in texts]


def pairs(keys: Sequence[Text], values: Sequence[Text]) -> list[tuple[bytes, bytes]]:
    if len(keys) != len(values):
        raise ValueError(f"multi_set got {len(keys)} keys and {len(values)} values")
    return list(zip(each_as_bytes(keys), each_as_bytes(values), strict=True))


def checked_timeout(timeout: timedelta) -> timedelta:
    if not isinstance(timeout, timedelta):
        raise TypeError(f"`timeout` is a datetime.timedelta, not {timeout!r}")
    return timeout


class Store:
    """The base of stores. A subclass gets `append`, `multi_get`, `multi_set` and `barrier` from its other methods."""

    _timeout = DEFAULT_TIMEOUT

    @property
    def timeout(self) -> timedelta:
        """How long `get` and `wait` wait for a key. Zero means for ever."""
        return self._timeout

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = checked_timeout(timeout)

    def _lacks(self, method: str) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} does not define {method}")

    def set(self, key: Text, value: Text) -> None:
        self._lacks("set")

    def get(self, key: Text) -> bytes:
        """Wait for the key, and return its value."""
        self._lacks("get")

    def add(self, key: Text, amount: int) -> int:
        """Add to a counter that starts at 0, and return the sum."""
        self._lacks("add")

    def compare_set(self, key: Text, expected_value: Text, desired_value: Text) -> bytes:
        """Set the key if it has the expected value, where "" expects no key. Returns its value afterwards."""
        self._lacks("compare_set")

    def check(self, keys: Sequence[Text]) -> bool:
        """Whether all the keys are there now."""
        self._lacks("check")

    def wait(self, keys: Sequence[Text], timeout: timedelta | None = None) -> None:
        self._lacks("wait")

    def delete_key(self, key: Text) -> bool:
        self._lacks("delete_key")

    def num_keys(self) -> int:
        self._lacks("num_keys")

    def list_keys(self) -> list[str]:
        self._lacks("list_keys")

    def queue_push(self, key: Text, value: Text) -> None:
        self._lacks("queue_push")

    def queue_pop(self, key: Text, block: bool = True) -> bytes:
        self._lacks("queue_pop")

    def queue_len(self, key: Text) -> int:
        self._lacks("queue_len")

    def clone(self) -> Store:
        """The same keys, for another thread to use while this one waits."""
        self._lacks("clone")

    def has_extended_api(self) -> bool:
        return False

    def append(self, key: Text, value: Text) -> None:
        expected = b""
        while (found := self.compare_set(key, expected, expected + as_bytes(value))) != expected + as_bytes(value):
            expected = found

    def multi_get(self, keys: Sequence[Text]) -> list[bytes]:
        return [self.get(as_str(key)) for key in each_as_bytes(keys)]

    def multi_set(self, keys: Sequence[Text], values: Sequence[Text]) -> None:
        for key, value in pairs(keys, values):
            self.set(as_str(key), value)

    def barrier(self, key: Text, world_size: int, timeout: timedelta | None = None) -> None:
        """Wait until `world_size` callers have come with this key."""
        reached = f"{as_str(key)}/reached"
        if self.add(key, 1) >= world_size:
            self.set(reached, b"")
        self.wait([reached], self.timeout if timeout is None else timeout)


class PrefixStore(Store):
    """Keeps each key in `store` as `prefix/key`."""

    def __init__(self, prefix: str, store: Store) -> None:
        if not isinstance(store, Store):
            raise (ValueError if store is None else TypeError)(f"A PrefixStore wraps a store, not {store!r}")
        self._prefix, self.underlying_store = as_str(prefix), store

    @property
    def _underlying_non_prefix_store(self) -> Store:
        inner = self.underlying_store
        return inner._underlying_non_prefix_store if isinstance(inner, PrefixStore) else inner

    def _key(self, key: Text) -> str:
        return f"{self._prefix}/{as_str(key)}"

    def _keys(self, keys: Sequence[Text]) -> list[str]:
        return [self._key(key) for key in each_as_bytes(keys)]

    @property
    def timeout(self) -> timedelta:
        return self.underlying_store.timeout

    def set_timeout(self, timeout: timedelta) -> None:
        self.underlying_store.set_timeout(timeout)

    def set(self, key: Text, value: Text) -> None:
        self.underlying_store.set(self._key(key), as_bytes(value))

    def get(self, key: Text) -> bytes:
        return self.underlying_store.get(self._key(key))

    def add(self, key: Text, amount: int) -> int:
        return self.underlying_store.add(self._key(key), amount)

    def compare_set(self, key: Text, expected_value: Text, desired_value: Text) -> bytes:
        return self.underlying_store.compare_set(self._key(key), as_bytes(expected_value), as_bytes(desired_value))

    def check(self, keys: Sequence[Text]) -> bool:
        return self.underlying_store.check(self._keys(keys))

    def wait(self, keys: Sequence[Text], timeout: timedelta | None = None) -> None:
        self.underlying_store.wait(self._keys(keys), self.timeout if timeout is None else timeout)

    def delete_key(self, key: Text) -> bool:
        return self.underlying_store.delete_key(self._key(key))

    def num_keys(self) -> int:
        """Those of the underlying store, whatever their prefix."""
        return self.underlying_store.num_keys()

    def list_keys(self) -> list[str]:
        start = self._key("")
        return [key.removeprefix(start) for key in self.underlying_store.list_keys() if key.startswith(start)]

    def queue_push(self, key: Text, value: Text) -> None:
        self.underlying_store.queue_push(self._key(key), as_bytes(value))

    def queue_pop(self, key: Text, block: bool = True) -> bytes:
        return self.underlying_store.queue_pop(self._key(key), block)

    def queue_len(self, key: Text) -> int:
        return self.underlying_store.queue_len(self._key(key))

    def clone(self) -> PrefixStore:
        return PrefixStore(self._prefix, self.underlying_store.clone())

    def has_extended_api(self) -> bool:
        return self.underlying_store.has_extended_api()

    def append(self, key: Text, value: Text) -> None:
        self.underlying_store.append(self._key(key), as_bytes(value))

    def multi_get(self, keys: Sequence[Text]) -> list[bytes]:
        return self.underlying_store.multi_get(self._keys(keys))

    def multi_set(self, keys: Sequence[Text], values: Sequence[Text]) -> None:
        self.underlying_store.multi_set(self._keys(keys), values)
