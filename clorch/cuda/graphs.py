"""CUDA graphs, which libraries name in annotations. `clorch.jit` does their job."""

from clorch._core.support.missing import missing_names
from clorch._core.support.refusals import Refused

__all__ = ["CUDAGraph", "graph"]

_REASON = "clorch does not capture CUDA graphs. It compiles a repeated step by itself, and clorch.jit replays one"


class CUDAGraph(Refused, reason=_REASON):
    pass


class graph(Refused, reason=_REASON):
    pass


__getattr__ = missing_names(__name__)
