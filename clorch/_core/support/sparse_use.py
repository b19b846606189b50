"""Lets code that has not loaded the sparse ops tell whether a call used any."""

import threading


class _Use(threading.local):
    count = 0


sparse_use = _Use()
