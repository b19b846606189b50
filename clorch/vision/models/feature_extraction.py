"""Makes a model return its inner values, by rewriting its `torch.fx` graph."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

from clorch import fx, nn
from clorch._runtime.observe.callsite import warn
from clorch.fx.graph_module import _copy_attr, _targets
from clorch.vision import ops

__all__ = ["create_feature_extractor", "get_graph_node_names"]

Wanted = Sequence[str] | Mapping[str, str] | None
Options = dict[str, Any] | None


class LeafModuleAwareTracer(fx.Tracer):
    """Does not look inside instances of `leaf_modules`."""

    def __init__(self, *args: Any, leaf_modules: Sequence[type] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.leaf_modules = leaf_modules

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, tuple(self.leaf_modules)) or super().is_leaf_module(m, module_qualified_name)


class NodePathTracer(LeafModuleAwareTracer):
    """Names each node by the path of the module in which it arose, such as "layer1.0.add"."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.node_to_qualname: dict[fx.Node, str] = {}
        self._counts: collections.Counter[str] = collections.Counter()

    def create_proxy(self, *args: Any, **kwargs: Any) -> fx.Proxy:
        proxy = super().create_proxy(*args, **kwargs)
        node, path = proxy.node, self.scope.module_path
        if node.op != "call_module":
            path = f"{path}.{node.name}" if path else node.name
        # As in torchvision, a module's own number goes too: `ln_1` and `ln_2` become "ln" and "ln_1".
        stem = re.sub(r"(?<=.)_[0-9]+$", "", path)
        self.node_to_qualname[node] = f"{stem}_{self._counts[stem]}" if self._counts[stem] else stem
        self._counts[stem] += 1
        return proxy


class DualGraphModule(fx.GraphModule):
    """Has one graph for training and one for evaluation, and runs that of its mode."""

    def __init__(
        self, root: nn.Module, train_graph: fx.Graph, eval_graph: fx.Graph, class_name: str = "GraphModule"
    ) -> None:
        super().__init__(root, train_graph, class_name)
        for target in _targets(eval_graph):
            _copy_attr(root, self, target)
        self.train_graph, self.eval_graph = train_graph, eval_graph
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if (graph := self.train_graph if mode else self.eval_graph) is not self.graph:
            self.graph = graph
        return self


@contextmanager
def _keeping_mode(model: nn.Module) -> Iterator[None]:
    was_training = model.training
    try:
        yield
    finally:
        model.train(was_training)


def _traced(model: nn.Module, options: Options, concrete_args: Options, is_quiet: bool) -> list[NodePathTracer]:
    """The tracers of the two modes. What is in `torchvision.ops` stays whole."""
    options = dict(options or {})
    layers = [each for each in vars(ops).values() if isinstance(each, type) and issubclass(each, nn.Module)]
    options["leaf_modules"] = [*options.get("leaf_modules", ()), *layers]
    options["autowrap_modules"] = (*options.get("autowrap_modules", ()), math, ops)
    tracers = [NodePathTracer(**options), NodePathTracer(**options)]
    for tracer, mode in zip(tracers, (True, False), strict=True):
        tracer.trace(model.train(mode), concrete_args)
    training, evaluating = (list(tracer.node_to_qualname.values()) for tracer in tracers)
    if training != evaluating and not is_quiet:
        warn("The model has different nodes in its two modes. You may need train_return_nodes and eval_return_nodes")
    return tracers


def get_graph_node_names(
    model: nn.Module, tracer_kwargs: Options = None, suppress_diff_warning: bool = False, concrete_args: Options = None
) -> tuple[list[str], list[str]]:
    """The names that `create_feature_extractor` takes, in the order of running: for training, and for evaluation."""
    with _keeping_mode(model):
        training, evaluating = _traced(model, tracer_kwargs, concrete_args, suppress_diff_warning)
    return list(training.node_to_qualname.values()), list(evaluating.node_to_qualname.values())


def _returning(tracer: NodePathTracer, wanted: Any) -> fx.Graph:
    """The tracer's graph, cut down to what the wanted values need."""
    graph, names, found = tracer.graph, tracer.node_to_qualname, []
    positions = {node: position for position, node in enumerate(graph.nodes)}
    for query, key in wanted.items() if isinstance(wanted, Mapping) else zip(wanted, wanted, strict=True):
        inside = [node for node, name in names.items() if f"{name}.".startswith(f"{query}.")]
        if not inside:
            raise ValueError(f"The model has no node '{query}'. get_graph_node_names lists those of each mode")
        found.append((str(key), inside[-1]))
    graph.erase_node(graph.output_node())
    graph.output(dict(sorted(found, key=lambda entry: positions[entry[1]])))
    graph.owning_module = tracer.root
    graph.eliminate_dead_code()
    return graph


def create_feature_extractor(
    model: nn.Module,
    return_nodes: Wanted = None,
    train_return_nodes: Wanted = None,
    eval_return_nodes: Wanted = None,
    tracer_kwargs: Options = None,
    suppress_diff_warning: bool = False,
    concrete_args: Options = None,
) -> fx.GraphModule:
    """A module that returns a dict of the named nodes' values, and shares the layers that those need with `model`.

    A module's path stands for its last node. A dict also gives the key under which to return each.
    """
    given = tuple(each is not None for each in (return_nodes, train_return_nodes, eval_return_nodes))
    if given not in ((True, False, False), (False, True, True)):
        raise ValueError("Give either return_nodes, or both train_return_nodes and eval_return_nodes")
    wanted = (return_nodes, return_nodes) if given[0] else (train_return_nodes, eval_return_nodes)
    was_training = model.training
    with _keeping_mode(model):
        tracers = _traced(model, tracer_kwargs, concrete_args, suppress_diff_warning)
        train_graph, eval_graph = map(_returning, tracers, wanted)
        return DualGraphModule(model, train_graph, eval_graph, type(model).__name__).train(was_training)
