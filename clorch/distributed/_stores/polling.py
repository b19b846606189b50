"""Looking for a key without treating its absence as an error."""

from __future__ import annotations

from datetime import timedelta

from clorch.distributed._errors import DistNetworkError
from clorch.distributed._stores.interface import Store


def peek(store: Store, key: str) -> str:
    """The key's text, or "" if there is none. Unlike `check` and then `get`, this is safe while others delete it."""
    found = store.compare_set(key, "?", "?").decode(errors="replace")
    return "" if found == "?" else found


def comes(store: Store, key: str, seconds: float) -> bool:
    try:
        store.wait([key], timedelta(seconds=max(seconds, 0.001)))
    except DistNetworkError:
        raise
    except RuntimeError:  # A store of the user's own may raise any for a timeout.
        pass
    return store.check([key])
