"""One parameter's optimizer state, between the shape of this rank's part and the parameter's own."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch.distributed.fsdp._first.parts import whole_shape
from clorch.distributed.fsdp._first.wrapper import parts_in
from clorch.nn import Module


class Entries:
    """The entries of parameters that no wrapper has sharded pass through as they are."""

    def __init__(self, model: Module, parameters: Mapping[str, Tensor]) -> None:
        parts, self.parameters = parts_in(model), parameters
        self.parts = {name: parts[parameter] for name, parameter in parameters.items() if parameter in parts}

    def _is_elementwise(self, name: str, tensor: Tensor, shape: tuple[int, ...]) -> bool:
        if tensor.ndim and tensor.shape != shape and self.parts[name].is_divided:
            raise ValueError(
                f"The optimizer's state for '{name}' holds a tensor of shape {list(tensor.shape)}. Only numbers and "
                f"tensors of the parameter's shape, {list(shape)}, can be moved between a whole and its parts"
            )
        return tensor.ndim > 0 and tensor.shape == shape

    def spread(self, name: str, entry: Any, is_full: bool = False) -> Any:
        """With whole tensors or DTensors. All ranks must call this."""
        if (part := self.parts.get(name)) is None:
            return entry

        def converted(tensor: Tensor) -> Tensor:
            if not self._is_elementwise(name, tensor, part.local_shape):
                return tensor.clone()
            return part.whole_of(tensor) if is_full else part.sharded_of(tensor)

        return trees.mapped_where(Tensor, converted, entry)

    def counts_in(self, state: Mapping[str, Any]) -> set[str]:
        """The kinds of state that are one number for a whole parameter. A scalar parameter's shapes do not tell."""
        entries = [state[name] for name in self.parts if name in state and whole_shape(self.parameters[name])]
        return {"step", *(kind for each in entries for kind in each if getattr(each[kind], "shape", None) == ())}

    def local(self, name: str, entry: Any, counts: Collection[str]) -> Any:
        """With this rank's part of each whole tensor or DTensor."""
        if (part := self.parts.get(name)) is None:
            return entry

        def fitted(kind: str, value: Any) -> Any:
            def converted(tensor: Tensor) -> Tensor:
                is_cut = self._is_elementwise(name, tensor, part.shape) if part.shape else kind not in counts
                return (part.local_of(tensor.detach()) if is_cut else tensor).clone()

            return trees.mapped_where(Tensor, converted, value)

        return {kind: fitted(kind, value) for kind, value in entry.items()}
