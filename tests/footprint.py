"""Counts the working memory of some work."""

import tracemalloc

import clorch
from clorch._runtime.execute import cache


def peak_bytes(action, executor):
    """What NumPy allocates on the cold executor, or what XLA plans on the hot one."""
    clorch.synchronize()
    if executor == "hot":
        earlier = set(cache.executables)
        _finished(action)
        plans = [each.compiled.memory_analysis() for key, each in cache.executables.items() if key not in earlier]
        return max(plan.temp_size_in_bytes + plan.output_size_in_bytes for plan in plans)
    _finished(action)  # Planning allocates too.
    tracemalloc.start()
    try:
        _finished(action)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _finished(action):
    result = action()
    clorch.synchronize()
    return result
