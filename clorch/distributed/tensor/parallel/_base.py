"""What all styles share."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

from clorch.distributed.device_mesh import DeviceMesh
from clorch.distributed.tensor import DTensor
from clorch.distributed.tensor.placement_types import Placement
from clorch.nn.modules.module import Module


class ParallelStyle(abc.ABC):
    """One way to divide a module, its inputs or its outputs. A subclass defines `_apply`."""

    src_data_rank: int | None = 0

    @abc.abstractmethod
    def _apply(self, module: Module, device_mesh: DeviceMesh) -> Module:
        """Change the module in place, and return it."""


def described(style: ParallelStyle, **options: Any) -> str:
    return f"{type(style).__name__}({', '.join(f'{name}={value}' for name, value in options.items())})"


def require_one_dimension(style: ParallelStyle, mesh: DeviceMesh) -> None:
    if mesh.ndim != 1:
        raise ValueError(
            f"{type(style).__name__} needs a mesh of one dimension, but got one of shape {mesh.shape}. "
            'Pass a slice of it, such as mesh["tp"]'
        )


def require_placement(name: str, layout: Any) -> None:
    if layout is not None and not isinstance(layout, Placement):
        raise TypeError(f"{name} takes a placement such as Shard(1) for a tensor, not {layout!r}")


def as_dtensor(tensor: Any, mesh: DeviceMesh, layouts: Sequence[Placement]) -> DTensor:
    """`layouts` says what a plain tensor is a part of. A DTensor knows that itself."""
    return tensor if isinstance(tensor, DTensor) else DTensor.from_local(tensor, mesh, layouts)
