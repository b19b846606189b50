"""The keys and values themselves. The built-in stores differ only in how a request reaches them."""

from __future__ import annotations

import collections
import math
import operator
import threading
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import NoReturn, Self

from clorch.distributed._errors import DistStoreError, QueueEmptyError
from clorch.distributed._stores import messages
from clorch.distributed._stores.interface import Store, Text, as_bytes, as_str, checked_timeout, each_as_bytes, pairs

LONGEST_KEY = 8 << 10
MOST_ENTRIES = 1_000_000
MOST_BYTES = 1 << 30


class Absent(Exception):
    """The request cannot be answered until this key is written."""

    def __init__(self, key: bytes) -> None:
        self.key = key


class Table:
    """Answers requests at once, or raises `Absent`. One that is refused changes nothing."""

    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}
        self._queues: dict[bytes, collections.deque[bytes]] = {}
        self._entries = self._bytes = 0
        # The keys that the last request changed.
        self.changed: list[bytes] = []

    def answer(self, request: Sequence[bytes]) -> list[bytes]:
        """Raises LookupError if this is no request that a store makes."""
        self.changed = []
        match request:
            case [b"set", *parts] if len(parts) % 2 == 0:
                self._write(dict(zip(parts[::2], parts[1::2], strict=True)))
                return []
            case [b"get", *keys]:
                if absent := [key for key in keys if key not in self._values]:
                    raise Absent(absent[0])
                return [self._values[key] for key in keys]
            case [b"wait", *keys]:
                if absent := [key for key in keys if key not in self._values and key not in self._queues]:
                    raise Absent(absent[0])
                return []
            case [b"add", key, amount]:
                self._write({key: b"%d" % (self._count_at(key) + int(amount))})
                return [self._values[key]]
            case [b"compare_set", key, expected, desired]:
                if self._values.get(key, b"") == expected:
                    self._write({key: desired})
                return [self._values.get(key, expected)]
            case [b"append", key, value]:
                self._write({key: self._values.get(key, b"") + value})
                return []
            case [b"delete", key]:
                if key in self._values:
                    self._release(key, self._values.pop(key))
                return self.changed
            case [b"count"]:
                return [b"%d" % len(self._values)]
            case [b"list"]:
                return list(self._values)
            case [b"push", key, value]:
                self._make_room({key: value}, replaced={})
                self._queues.setdefault(key, collections.deque()).append(value)
                return []
            case [b"pop", key]:
                return [self._pop(key)]
            case [b"length", key]:
                return [b"%d" % len(self._queues.get(key, ()))]
        raise LookupError("a store takes no such request")

    def _count_at(self, key: bytes) -> int:
        value = self._values.get(key, b"0")
        if len(value) > 32 or not value.strip().removeprefix(b"-").isdigit():
            raise ValueError(f"`add` needs an integer at the key {as_str(key)!r}, but it holds {value[:32]!r}")
        return int(value)

    def _write(self, values: dict[bytes, bytes]) -> None:
        self._make_room(values, {key: self._values[key] for key in values if key in self._values})
        self._values.update(values)

    def _pop(self, key: bytes) -> bytes:
        if key not in self._queues:
            raise Absent(key)
        value = self._queues[key].popleft()
        if not self._queues[key]:
            del self._queues[key]
        self._release(key, value)
        return value

    def _make_room(self, added: dict[bytes, bytes], replaced: dict[bytes, bytes]) -> None:
        for key, value in added.items():
            if len(key) > LONGEST_KEY or len(value) > messages.LARGEST_VALUE:
                raise DistStoreError(
                    f"A store's keys have at most {LONGEST_KEY:,} bytes and its values {messages.LARGEST_VALUE:,}, "
                    f"but the key {as_str(key[:40])!r} has {len(key):,} and its value {len(value):,}"
                )
        entries, size = self._entries + len(added) - len(replaced), self._bytes + _size(added) - _size(replaced)
        if entries > MOST_ENTRIES or size > MOST_BYTES:
            raise DistStoreError(
                f"The store is full: it holds at most {MOST_ENTRIES:,} values and {MOST_BYTES:,} bytes"
            )
        self._entries, self._bytes, self.changed = entries, size, list(added)

    def _release(self, key: bytes, value: bytes) -> None:
        self._entries, self._bytes, self.changed = self._entries - 1, self._bytes - _size({key: value}), [key]


def _size(values: dict[bytes, bytes]) -> int:
    return sum(len(key) + len(value) for key, value in values.items())


def seconds_in(timeout: timedelta) -> float:
    return checked_timeout(timeout).total_seconds() or math.inf


class TableStore(Store):
    """A store whose every method is one request to a `Table`."""

    def _request(self, request: list[bytes], seconds: float) -> list[bytes]:
        """The table's answer. Raises `Absent` if it still has none after `seconds`."""
        raise NotImplementedError

    def _ask(self, verb: bytes, *texts: Text, timeout: timedelta | None = None) -> list[bytes]:
        seconds = seconds_in(self._timeout if timeout is None else timeout)
        try:
            return self._request([verb, *map(as_bytes, texts)], seconds)
        except Absent as absent:
            key = as_str(absent.key)
            raise DistStoreError(f"The store's wait timeout of {seconds:g} s passed without the key {key!r}") from None

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"cannot pickle a {type(self).__name__}. Make one in each process")

    def set(self, key: Text, value: Text) -> None:
        self._ask(b"set", key, value)

    def get(self, key: Text) -> bytes:
        return self._ask(b"get", key)[0]

    def add(self, key: Text, amount: int) -> int:
        if not -(2**63) <= operator.index(amount) < 2**63:
            raise TypeError(f"`add` takes an integer of 64 bits, not {amount}")
        return int(self._ask(b"add", key, b"%d" % operator.index(amount))[0])

    def compare_set(self, key: Text, expected_value: Text, desired_value: Text) -> bytes:
        return self._ask(b"compare_set", key, expected_value, desired_value)[0]

    def check(self, keys: Sequence[Text]) -> bool:
        try:
            self._request([b"wait", *each_as_bytes(keys)], 0)
        except Absent:
            return False
        return True

    def wait(self, keys: Sequence[Text], timeout: timedelta | None = None) -> None:
        self._ask(b"wait", *each_as_bytes(keys), timeout=timeout)

    def delete_key(self, key: Text) -> bool:
        return bool(self._ask(b"delete", key))

    def num_keys(self) -> int:
        return int(self._ask(b"count")[0])

    def list_keys(self) -> list[str]:
        return [as_str(key) for key in self._ask(b"list")]

    def queue_push(self, key: Text, value: Text) -> None:
        self._ask(b"push", key, value)

    def queue_pop(self, key: Text, block: bool = True) -> bytes:
        if block:
            return self._ask(b"pop", key)[0]
        try:
            return self._request([b"pop", as_bytes(key)], 0)[0]
        except Absent:
            raise QueueEmptyError(f"The queue {as_str(key)!r} is empty") from None

    def queue_len(self, key: Text) -> int:
        return int(self._ask(b"length", key)[0])

    def clone(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def has_extended_api(self) -> bool:
        return True

    def append(self, key: Text, value: Text) -> None:
        self._ask(b"append", key, value)

    def multi_get(self, keys: Sequence[Text]) -> list[bytes]:
        return self._ask(b"get", *each_as_bytes(keys))

    def multi_set(self, keys: Sequence[Text], values: Sequence[Text]) -> None:
        self._ask(b"set", *(part for pair in pairs(keys, values) for part in pair))


class HashStore(TableStore):
    """A store for the threads of one process."""

    def __init__(self) -> None:
        self._table, self._change = Table(), threading.Condition()

    def _request(self, request: list[bytes], seconds: float) -> list[bytes]:
        deadline = time.monotonic() + seconds
        with self._change:
            while True:
                try:
                    answer = self._table.answer(request)
                except Absent:
                    if (left := deadline - time.monotonic()) <= 0:
                        raise
                    self._change.wait(min(left, threading.TIMEOUT_MAX))
                    continue
                if self._table.changed:
                    self._change.notify_all()
                return answer
