"""What `save` and `load` tell the functions that pickle calls, which take no options."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any


class _ThreadOptions(threading.local):
    skip_data = False
    materialize_fake_tensors = False
    # During `load`: from a storage and its saved location, the storage where `map_location` puts it.
    restore: Callable[[Any, str], Any] | None = None


thread_options = _ThreadOptions()
