"""Finds the places where a graph does what a small function does, and puts another function's nodes there."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from clorch._core.tensor.base import Tensor
from clorch.fx._names import is_operator
from clorch.fx._symbolic_trace import symbolic_trace
from clorch.fx.graph import Graph
from clorch.fx.graph_module import GraphModule, _assign_attr, _get_attr
from clorch.fx.node import Node, map_arg
from clorch.nn.modules.module import Module

__all__ = ["Match", "ReplacedPatterns", "replace_pattern", "replace_pattern_with_filters"]

Pattern = Callable[..., Any] | Graph
# For each of the pattern's nodes, the graph's. An input may also stand for a constant.
Pairs = dict[Node, Any]


class Match(NamedTuple):
    anchor: Node
    nodes_map: Pairs


@dataclasses.dataclass
class ReplacedPatterns:
    anchor: Node
    nodes_map: Pairs
    replacements: list[Node]


@dataclasses.dataclass
class InternalMatch:
    """What a filter is given."""

    anchors: list[Node]
    nodes_map: Pairs
    placeholder_nodes: list[Any]
    returning_nodes: list[Node]


def _graph_of(pattern: Pattern) -> Graph:
    if isinstance(pattern, Graph):
        return pattern
    return (pattern if isinstance(pattern, GraphModule) else symbolic_trace(pattern)).graph


def _nodes_in(argument: Any) -> list[Node]:
    found: list[Node] = []
    map_arg(argument, found.append)
    return found


def _inner(pairs: Pairs) -> list[Node]:
    return [node for wanted, node in pairs.items() if wanted.op != "placeholder"]


def _arguments(node: Node) -> Any:
    """An overload's are all named, so that it does not matter how a call passed them or which it left out."""
    if not is_operator(node.target) or not hasattr(node.target, "_schema"):
        return node.args, node.kwargs
    defaults = {each.name: each.default_value for each in node.target._schema.arguments}
    return defaults | dict(zip(defaults, node.args, strict=False)) | node.kwargs


class _Matcher:
    def __init__(self, pattern: Graph, ignore_literals: bool) -> None:
        self.ignore_literals, self.inputs = ignore_literals, pattern.find_nodes(op="placeholder")
        self.results = _nodes_in(pattern.output_node().args)
        if unused := [node for node in pattern.nodes if node.op != "output" and not node.users]:
            raise AssertionError(f"A pattern cannot have dead code, but nothing uses {unused}")
        if not self.results or any(node.op == "placeholder" for node in self.results):
            raise ValueError("A pattern must compute each value that it returns")

    def _fits(self, wanted: Any, given: Any, pairs: Pairs) -> bool:
        if isinstance(wanted, Node):
            return self._node_fits(wanted, given, pairs)
        if isinstance(wanted, dict):
            is_alike = isinstance(given, dict) and wanted.keys() == given.keys()
            return is_alike and all(self._fits(wanted[key], given[key], pairs) for key in wanted)
        if isinstance(wanted, slice) and isinstance(given, slice):
            return self._fits((wanted.start, wanted.stop, wanted.step), (given.start, given.stop, given.step), pairs)
        if isinstance(wanted, tuple | list):
            is_alike = isinstance(given, tuple | list) and len(wanted) == len(given)
            return is_alike and all(self._fits(*pair, pairs) for pair in zip(wanted, given, strict=True))
        return not isinstance(given, Node) and (self.ignore_literals or (type(wanted), wanted) == (type(given), given))

    def _node_fits(self, wanted: Node, given: Any, pairs: Pairs) -> bool:
        if wanted in pairs:
            return bool(pairs[wanted] == given)
        if wanted.op == "placeholder":
            pairs[wanted] = given
            return not isinstance(given, Node) or list(pairs.values()).count(given) == 1
        if not isinstance(given, Node) or given.op != wanted.op or given in pairs.values():
            return False
        if wanted.op == "get_attr":  # As in PyTorch, any tensor does for any other.
            if not all(isinstance(_get_attr(n.graph.owning_module, n.target), Tensor) for n in (wanted, given)):
                return False
        elif wanted.target != given.target:
            return False
        pairs[wanted] = given
        return self._fits(_arguments(wanted), _arguments(given), pairs)

    def _completions(self, graph: Graph, results: Sequence[Node], pairs: Pairs) -> Iterator[Pairs]:
        if not results:
            yield pairs
            return
        for node in [pairs[results[0]]] if results[0] in pairs else graph.nodes:
            if self._node_fits(results[0], node, extended := dict(pairs)):
                yield from self._completions(graph, results[1:], extended)

    def matches(self, graph: Graph) -> Iterator[InternalMatch]:
        """Those whose inner values nothing else uses, and whose inputs all come before the results' first use."""
        positions = {node: position for position, node in enumerate(graph.nodes)}
        for pairs in self._completions(graph, self.results, {}):
            inner, results = _inner(pairs), [pairs[node] for node in self.results]
            inputs = [pairs[node] for node in self.inputs]
            if any(user not in inner for node in inner if node not in results for user in node.users):
                continue
            uses = [positions[user] for node in results for user in node.users if user not in inner]
            if all(positions[node] < use for node in _nodes_in(inputs) for use in uses):
                yield InternalMatch(self.results[:1], pairs, inputs, results)


def _bring_attributes(gm: GraphModule, replacement: Graph) -> dict[str, str]:
    """Give `gm` what the replacement refers to. Returns the new paths of constants whose names were taken."""
    moved: dict[str, str] = {}
    for target in dict.fromkeys(node.target for node in replacement.nodes if node.op in ("get_attr", "call_module")):
        path = target
        while target.startswith("_tensor_constant") and hasattr(gm, path):
            path = moved[target] = f"{path}_"
        if gm.graph._lacks(path):
            if replacement.owning_module is None:
                raise RuntimeError(f"The replacement refers to '{target}', which the module does not have")
            _assign_attr(_get_attr(replacement.owning_module, target), gm, path)
    return moved


def _replace(gm: GraphModule, match: InternalMatch, replacement: Graph, successors: dict[Node, Any]) -> list[Node]:
    graph, inner, inputs = gm.graph, _inner(match.nodes_map), replacement.find_nodes(op="placeholder")
    if len(inputs) != len(match.placeholder_nodes):
        raise AssertionError(
            f"The pattern has {len(match.placeholder_nodes)} inputs, and the replacement {len(inputs)}"
        )

    def latest(node: Node) -> Any:
        return map_arg(successors[node], latest) if node in successors else node

    given = map_arg(match.placeholder_nodes, latest)
    # The match's own place keeps the order of writes. With several results an earlier user may come first.
    users = {user for node in match.returning_nodes for user in node.users if user not in inner}
    last = [node for node in graph.nodes if node in inner][-1]
    copies, moved = dict(zip(inputs, given, strict=True)), _bring_attributes(gm, replacement)
    with graph.inserting_before(next(node for node in graph.nodes if node is last or node in users)):
        returned = graph.graph_copy(replacement, copies)
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(results) != len(match.returning_nodes):
        raise AssertionError(
            f"The pattern has {len(match.returning_nodes)} results, and the replacement {len(results)}"
        )
    added = [copy for node, copy in copies.items() if node.op != "placeholder"]
    for node in added:
        if node.op == "get_attr":
            node.target = moved.get(node.target, node.target)
    for old, new in zip(match.returning_nodes, results, strict=True):
        old.replace_all_uses_with(new)
        successors[old] = new
    for node in reversed(graph.nodes):
        if node in inner:
            graph.erase_node(node)
    return added


def replace_pattern_with_filters(
    gm: GraphModule,
    pattern: Pattern,
    replacement: Pattern | None = None,
    match_filters: Sequence[Callable[[Any, Graph, Graph], bool]] | None = None,
    ignore_literals: bool = False,
    replacement_callback: Callable[[Any, Graph, Graph], Graph] | None = None,
) -> list[ReplacedPatterns]:
    """Replace the matches that every filter accepts. Of two that overlap, the first is taken."""
    wanted, taken, chosen = _graph_of(pattern), set[Node](), []
    for match in _Matcher(wanted, ignore_literals).matches(gm.graph):
        if taken.isdisjoint(_inner(match.nodes_map)):
            taken.update(_inner(match.nodes_map))
            chosen.append(match)
    chosen = [match for match in chosen if all(accepts(match, gm.graph, wanted) for accepts in match_filters or ())]
    common = None if replacement is None else _graph_of(replacement)
    successors: dict[Node, Any] = {}
    replaced = []
    for match in chosen:
        graph = common if replacement_callback is None else replacement_callback(match, gm.graph, wanted)
        if graph is None:
            raise AssertionError("Give either a replacement or a replacement_callback")
        replaced.append(ReplacedPatterns(match.anchors[0], match.nodes_map, _replace(gm, match, graph, successors)))
    if isinstance(replacement, Module):
        gm.delete_all_unused_submodules()
    gm.recompile()
    return replaced


def replace_pattern(gm: GraphModule, pattern: Pattern, replacement: Pattern) -> list[Match]:
    """Wherever `gm` does what `pattern` does, make it do what `replacement` does."""
    return [Match(each.anchor, each.nodes_map) for each in replace_pattern_with_filters(gm, pattern, replacement)]
