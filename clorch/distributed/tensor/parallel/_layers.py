"""The styles that divide a layer's work.

Libraries subclass these and override the private methods, which therefore have PyTorch's names and arguments.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch.distributed.device_mesh import DeviceMesh
from clorch.distributed.tensor import DTensor, distribute_module, distribute_tensor
from clorch.distributed.tensor.parallel._base import (
    ParallelStyle,
    as_dtensor,
    described,
    require_one_dimension,
    require_placement,
)
from clorch.distributed.tensor.placement_types import Placement, Replicate, Shard
from clorch.nn.modules.linear import Linear
from clorch.nn.modules.module import Module
from clorch.nn.modules.sparse import Embedding
from clorch.nn.parameter import Parameter

_Layouts = Sequence[Placement]


def _moved(tensor: DTensor, layouts: _Layouts) -> DTensor:
    last = (Shard(tensor.ndim - 1),)
    is_there = tensor.placements == (last if layouts == (Shard(-1),) else layouts)
    return tensor if is_there else tensor.redistribute(placements=layouts, async_op=True)


def _entering(module: Module, inputs: Sequence[Any], mesh: DeviceMesh, given: _Layouts, desired: _Layouts) -> Any:
    """The inputs, with the first as a DTensor of the desired layout. One alone is not put in a tuple."""
    name = type(module).__name__
    if not inputs:
        raise IndexError(f"A parallelized {name} takes its input by position, not by keyword")
    if not isinstance(inputs[0], Tensor):
        raise ValueError(f"The input of a parallelized {name} must be a tensor, not a {type(inputs[0]).__name__}")
    first = _moved(as_dtensor(inputs[0], mesh, given), desired)
    return (first, *inputs[1:]) if len(inputs) > 1 else first


def _place(module: Module, mesh: DeviceMesh, source: int | None, layout: Placement, **exceptions: Placement) -> None:
    for name, parameter in list(module.named_parameters(recurse=False)):
        placed = distribute_tensor(parameter, mesh, [exceptions.get(name, layout)], src_data_rank=source)
        module.register_parameter(name, Parameter(placed, parameter.requires_grad))


class _WeightStyle(ParallelStyle):
    """Shards the weight of a `Linear` or an `Embedding`."""

    desired_input_layouts: _Layouts
    _partition_linear_fn: Any
    _partition_embedding_fn: Any

    def __init__(self, input_layouts: Placement, output_layouts: Placement, use_local_output: bool) -> None:
        require_placement("input_layouts", input_layouts)
        require_placement("output_layouts", output_layouts)
        self.input_layouts, self.output_layouts = (input_layouts,), (output_layouts,)
        self.use_local_output = use_local_output

    @staticmethod
    def _prepare_input_fn(
        input_layouts: _Layouts, desired_input_layouts: _Layouts, mod: Module, inputs: Any, device_mesh: DeviceMesh
    ) -> Any:
        return _entering(mod, inputs, device_mesh, input_layouts, desired_input_layouts)

    @staticmethod
    def _prepare_output_fn(
        output_layouts: _Layouts, use_local_output: bool, mod: Module, outputs: DTensor, device_mesh: DeviceMesh
    ) -> Tensor:
        moved = _moved(outputs, output_layouts)
        return moved.to_local() if use_local_output else moved

    def _apply(self, module: Module, device_mesh: DeviceMesh) -> Module:
        if not isinstance(module, Linear | Embedding):
            raise NotImplementedError(
                f"{type(self).__name__} divides a Linear or an Embedding, not a {type(module).__name__}"
            )
        require_one_dimension(self, device_mesh)
        return distribute_module(
            module,
            device_mesh,
            self._partition_linear_fn if isinstance(module, Linear) else self._partition_embedding_fn,
            partial(self._prepare_input_fn, self.input_layouts, self.desired_input_layouts),
            partial(self._prepare_output_fn, self.output_layouts, self.use_local_output),
        )

    def __repr__(self) -> str:
        layouts = {"input_layouts": self.input_layouts, "output_layouts": self.output_layouts}
        return described(self, **layouts, use_local_output=self.use_local_output)


class ColwiseParallel(_WeightStyle):
    """Each rank computes some of the output features of a `Linear` or an `Embedding`, from the whole input.

    `input_layouts` says how a plain input is divided, by default not at all. The output is given in `output_layouts`,
    by default sharded on its last dimension, and with `use_local_output` as this rank's plain part.
    """

    def __init__(
        self,
        *,
        input_layouts: Placement | None = None,
        output_layouts: Placement | None = None,
        use_local_output: bool = True,
    ) -> None:
        super().__init__(input_layouts or Replicate(), output_layouts or Shard(-1), use_local_output)
        self.desired_input_layouts = (Replicate(),)

    def _partition_linear_fn(self, name: str, module: Module, device_mesh: DeviceMesh) -> None:
        _place(module, device_mesh, self.src_data_rank, Shard(0))

    def _partition_embedding_fn(self, name: str, module: Module, device_mesh: DeviceMesh) -> None:
        _place(module, device_mesh, self.src_data_rank, Shard(1))


class RowwiseParallel(_WeightStyle):
    """Each rank has some of a `Linear`'s input features, or of an `Embedding`'s rows, and the results are summed.

    `input_layouts` says how a plain input is divided, by default on its last dimension. The output is given in
    `output_layouts`, by default whole, and with `use_local_output` as this rank's plain part.
    """

    def __init__(
        self,
        *,
        input_layouts: Placement | None = None,
        output_layouts: Placement | None = None,
        use_local_output: bool = True,
    ) -> None:
        super().__init__(input_layouts or Shard(-1), output_layouts or Replicate(), use_local_output)

    def _partition_linear_fn(self, name: str, module: Module, device_mesh: DeviceMesh) -> None:
        _place(module, device_mesh, self.src_data_rank, Replicate(), weight=Shard(1))

    def _partition_embedding_fn(self, name: str, module: Module, device_mesh: DeviceMesh) -> None:
        _place(module, device_mesh, self.src_data_rank, Shard(0))

    def _apply(self, module: Module, device_mesh: DeviceMesh) -> Module:
        self.desired_input_layouts = (Shard(-1) if isinstance(module, Linear) else Replicate(),)
        return super()._apply(module, device_mesh)


class SequenceParallel(ParallelStyle):
    """Each rank runs a module that treats positions alike, such as a norm or dropout, on a part of the sequence.

    A plain input is taken to be that part. The parameters are not sent, so they must be the same on all ranks.
    """

    def __init__(self, *, sequence_dim: int = 1, use_local_output: bool = False) -> None:
        self.sequence_sharding, self.use_local_output = (Shard(sequence_dim),), use_local_output

    def _replicate_module_fn(self, name: str, module: Module, device_mesh: DeviceMesh) -> None:
        _place(module, device_mesh, None, Replicate())

    @staticmethod
    def _prepare_input_fn(sequence_sharding: _Layouts, mod: Module, inputs: Any, device_mesh: DeviceMesh) -> Any:
        return _entering(mod, inputs, device_mesh, sequence_sharding, sequence_sharding)

    @staticmethod
    def _prepare_output_fn(use_local_output: bool, mod: Module, outputs: DTensor, device_mesh: DeviceMesh) -> Tensor:
        return outputs.to_local() if use_local_output else outputs

    def _apply(self, module: Module, device_mesh: DeviceMesh) -> Module:
        require_one_dimension(self, device_mesh)
        return distribute_module(
            module,
            device_mesh,
            self._replicate_module_fn,
            partial(self._prepare_input_fn, self.sequence_sharding),
            partial(self._prepare_output_fn, self.use_local_output),
        )

    def __repr__(self) -> str:
        return described(self, sequence_dim=self.sequence_sharding[0].dim, use_local_output=self.use_local_output)
