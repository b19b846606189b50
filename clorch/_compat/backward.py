"""The names of autograd that libraries take from `torch._C`. Most ask about the backward pass that is running."""

from __future__ import annotations

from clorch._core.tape import engine
from clorch._core.tape.graph import AccumulateGrad
from clorch._core.tape.node import Node


def _current_graph_task_id() -> int:
    """-1 outside a backward pass."""
    return -1 if engine.passes.current is None else engine.passes.current.number


def _current_autograd_node() -> Node | None:
    return None if engine.passes.current is None else engine.passes.current.node


def _will_engine_execute_node(node: Node) -> bool:
    """Whether a gradient reaches the node in this pass."""
    running = engine.passes.current
    if not isinstance(node, Node):
        raise RuntimeError(f"_will_engine_execute_node() takes a grad_fn, not {type(node).__name__}")
    if running is None:
        raise RuntimeError("_will_engine_execute_node() works only during a backward pass")
    is_reached = node in running.reachable and any(running.will_reach((node, i)) for i in range(node.output_count))
    if is_reached and isinstance(node, AccumulateGrad) and running.useful is not None and node not in running.useful:
        raise RuntimeError("autograd.grad() takes this leaf's gradient, and does not run its node")
    return is_reached
