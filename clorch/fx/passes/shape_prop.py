"""Notes on each node what it gave for an example."""

from __future__ import annotations

from typing import Any, NamedTuple

from clorch._core.tensor import formats
from clorch._core.tensor.base import Tensor
from clorch.fx.graph_module import GraphModule
from clorch.fx.interpreter import Interpreter
from clorch.fx.node import Node, map_aggregate

__all__ = ["ShapeProp", "TensorMetadata"]

_FORMATS = formats.contiguous_format, formats.channels_last, formats.channels_last_3d


class TensorMetadata(NamedTuple):
    shape: Any
    dtype: Any
    requires_grad: bool
    stride: tuple[int, ...]
    memory_format: Any
    is_quantized: bool
    qparams: dict[str, Any]


def _extract_tensor_metadata(result: Tensor, include_contiguity: bool = True) -> TensorMetadata:
    is_dense = result.layout is formats.strided
    fitting = (
        each for each in _FORMATS if is_dense and include_contiguity and result.is_contiguous(memory_format=each)
    )
    stride = result.stride() if is_dense else ()
    return TensorMetadata(result.shape, result.dtype, result.requires_grad, stride, next(fitting, None), False, {})


class ShapeProp(Interpreter):
    """Runs the module, and sets each node's `meta["type"]`, and `meta["tensor_meta"]` if it gave tensors."""

    def __init__(self, gm: GraphModule, fake_mode: None = None) -> None:
        if fake_mode is not None:
            raise NotImplementedError("clorch has no fake tensors. To skip the arithmetic, use the meta device")
        super().__init__(gm)

    def run_node(self, n: Node) -> Any:
        try:
            result = super().run_node(n)
        except Exception as error:
            raise RuntimeError(f"ShapeProp failed at {n.format_node()}: {error}") from error
        leaves: list[Any] = []
        map_aggregate(result, leaves.append)
        if any(isinstance(leaf, Tensor) for leaf in leaves):
            n.meta["tensor_meta"] = map_aggregate(
                result, lambda leaf: _extract_tensor_metadata(leaf) if isinstance(leaf, Tensor) else leaf
            )
        n.meta["type"] = type(result)
        return result

    def propagate(self, *args: Any) -> Any:
        return self.run(*args)
