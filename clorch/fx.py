"""The names by which libraries prepare for `torch.fx`. clorch makes no such graphs, so nothing is ever traced."""

from typing import Any

from clorch._core.support.missing import missing_names
from clorch._core.support.refusals import Refused, refusal

__all__ = ["Graph", "GraphModule", "Node", "Proxy", "Tracer", "symbolic_trace", "wrap"]

_REASON = "clorch does not provide torch.fx graphs. Use forward hooks to observe or change what a module does"


class Graph(Refused, reason=_REASON):
    pass


class GraphModule(Refused, reason=_REASON):
    pass


class Node(Refused, reason=_REASON):
    pass


class Proxy(Refused, reason=_REASON):
    pass


class Tracer(Refused, reason=_REASON):
    pass


symbolic_trace = refusal("symbolic_trace", _REASON)


def wrap(fn_or_name: Any) -> Any:
    """A hint that a tracer should not look inside a function."""
    return fn_or_name


__getattr__ = missing_names(__name__)
