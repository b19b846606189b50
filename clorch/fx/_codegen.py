"""Puts a function around a graph's statements: how it takes its inputs and gives its outputs."""

from __future__ import annotations

import dataclasses
import itertools
import sys
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from clorch.fx._source import Source
from clorch.fx.node import Node
from clorch.utils._pytree import SUPPORTED_NODES, TreeSpec, tree_unflatten

TransformCodeFunc = Callable[[list[str]], list[str]]


@dataclasses.dataclass
class PythonCode:
    """The source of `forward`, and the globals to run it in."""

    src: str
    globals: dict[str, Any]


class _Spelled(str):
    """Source that subclasses of `CodeGen` can put in their text with `repr` as well as `str`."""

    __slots__ = ()
    __repr__ = str.__str__


class CodeGen:
    """Subclasses change the calling convention. `process_inputs` and `process_outputs` do so for an interpreter."""

    _body_transformer: TransformCodeFunc | None = None

    def gen_fn_def(self, free_vars: list[str], maybe_return_annotation: str) -> str:
        return f"def forward({', '.join(['self', *free_vars])}){maybe_return_annotation}:"

    def generate_output(self, output_args: Any) -> str:
        return f"return {output_args!r}"

    def process_inputs(self, *args: Any) -> Any:
        return args

    def process_outputs(self, outputs: Any) -> Any:
        return outputs

    def additional_globals(self) -> list[tuple[str, Any]]:
        """Names that the text of `gen_fn_def` and `generate_output` uses."""
        return []

    def _head(self, source: Source, returns: str) -> str:
        return self.gen_fn_def(source.parameters(), returns)

    def _return(self, source: Source, result: Any) -> str:
        if isinstance(result, list) or type(result) is tuple:
            items = [_Spelled(source.value(item)) for item in result]
            return self.generate_output(items if isinstance(result, list) else tuple(items))
        return self.generate_output(_Spelled(source.value(result)))

    def _python_code(self, nodes: Sequence[Node], root_module: str, verbose: bool) -> PythonCode:
        additional = dict(self.additional_globals())
        source = Source(nodes, root_module, additional)
        lines, output = list(source.statements(verbose)), next((node for node in nodes if node.op == "output"), None)
        if output is not None:
            lines.append(self._return(source, output.args[0]))
        body = [f"{line}\n" for line in lines or ["pass"]]
        if self._body_transformer is not None:
            body = self._body_transformer(body)
        returns = "" if output is None or output.type is None else f" -> {source.annotation(output.type)}"
        indented = "".join(f"    {line}\n" for line in "".join(body).rstrip("\n").split("\n"))
        return PythonCode(
            f"{self._head(source, returns)}\n{indented}", {"torch": sys.modules["clorch"]} | source.globals | additional
        )


class _PyTreeInfo(NamedTuple):
    orig_args: list[str]
    in_spec: TreeSpec
    out_spec: TreeSpec | None


def _opened(spec: TreeSpec, value: Any) -> Any:
    """When generated code is traced again, one proxy stands for a whole container. This takes its items out."""
    if spec.is_leaf() or not isinstance(getattr(value, "node", None), Node):
        return value
    keys = spec.context if spec.type in (dict, OrderedDict) else range(spec.num_children)
    items = [_opened(child, value[key]) for key, child in zip(keys, spec.children(), strict=True)]
    return SUPPORTED_NODES[spec.type].unflatten_fn(items, spec.context)


class _PyTreeCodeGen(CodeGen):
    """The function takes and returns nested containers, and the graph their leaves."""

    def __init__(self, pytree_info: _PyTreeInfo) -> None:
        self.pytree_info = pytree_info

    def process_inputs(self, *args: Any) -> Any:
        spec = self.pytree_info.in_spec
        return spec.flatten_up_to(tuple(itertools.starmap(_opened, zip(spec.children(), args, strict=True))))

    def process_outputs(self, outputs: Any) -> Any:
        spec = self.pytree_info.out_spec
        return outputs if spec is None else tree_unflatten(outputs, spec)

    def _head(self, source: Source, returns: str) -> str:
        leaves = [source.variables[node] for node in source.nodes if node.op == "placeholder"]
        parameters = [name if name in leaves else source.exactly(name) for name in self.pytree_info.orig_args]
        flattened = f"{source.named(self.process_inputs, 'flatten_inputs')}({', '.join(parameters)})"
        return f"{self.gen_fn_def(parameters, returns)}\n    [{', '.join(leaves)}] = {flattened}"

    def _return(self, source: Source, result: Any) -> str:
        return f"return {source.named(self.process_outputs, 'unflatten_outputs')}({source.value(result)})"
