"""Each launcher keeps a counter moving in the store. One whose counter stands still is lost."""

from __future__ import annotations

import collections
import contextlib
import threading
import time
from collections.abc import Sequence
from datetime import timedelta

from clorch.distributed._errors import DistError
from clorch.distributed._stores import PrefixStore, Store
from clorch.distributed.launcher._config import Terms

_GONE = b"gone"


class Heartbeats:
    def __init__(self, store: Store, name: str, terms: Terms) -> None:
        self._store, self._name, self._terms = PrefixStore("heartbeat", store), name, terms
        self._counts: dict[str, bytes] = {}
        # Looks are counted, not seconds, so that a pause of this process or of the store condemns nobody.
        self._idle_looks: collections.Counter[str] = collections.Counter()
        self._last_look, self._has_left = time.monotonic(), threading.Event()
        # Those whose counter has moved while this launcher watched.
        self.seen_alive: set[str] = set()
        self._store.add(name, 1)
        threading.Thread(target=self._beat, args=[self._store.clone()], name="clorch heartbeat", daemon=True).start()

    def _beat(self, store: Store) -> None:
        store.set_timeout(timedelta(seconds=self._terms.heartbeat_timeout))
        while not self._has_left.wait(self._terms.keep_alive_interval):
            with contextlib.suppress(DistError, ValueError):  # The main thread meets the same fault, or has just left.
                store.add(self._name, 1)

    def lost(self, names: Sequence[str], *, is_urgent: bool = False) -> set[str]:
        """Those that have left or fallen silent. Unless it is urgent, the store is asked once in an interval."""
        is_due = time.monotonic() - self._last_look >= self._terms.keep_alive_interval
        if is_due or is_urgent:
            for name, count in zip(names, self._store.multi_get(names), strict=True):
                if self._counts.setdefault(name, b"") == count:
                    self._idle_looks[name] += is_due
                    continue
                if self._counts[name] and count != _GONE:
                    self.seen_alive.add(name)
                self._counts[name], self._idle_looks[name] = count, 0
        if is_due:
            self._last_look = time.monotonic()
        silent = {name for name in names if self._idle_looks[name] >= self._terms.keep_alive_max_attempt}
        return (silent - {self._name}) | {name for name in names if self._counts.get(name) == _GONE}

    def stop(self) -> None:
        self._has_left.set()

    def say_gone(self) -> None:
        self._store.set(self._name, _GONE)
