"""Graphs of a module's Python: trace one, rewrite it, and make a module of it again."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.fx import passes
from clorch.fx._symbolic_trace import PH, Tracer, symbolic_trace, wrap
from clorch.fx.graph import CodeGen, Graph
from clorch.fx.graph_module import GraphModule
from clorch.fx.interpreter import Interpreter, Transformer
from clorch.fx.node import Node, has_side_effect, map_arg
from clorch.fx.proxy import Proxy
from clorch.fx.subgraph_rewriter import replace_pattern

__all__ = [
    "PH",
    "CodeGen",
    "Graph",
    "GraphModule",
    "Interpreter",
    "Node",
    "Proxy",
    "Tracer",
    "Transformer",
    "has_side_effect",
    "map_arg",
    "passes",
    "replace_pattern",
    "symbolic_trace",
    "wrap",
]

__getattr__ = _missing_names(__name__)
