"""There are no flat parameters, but accelerate widens a wrapper's parameters by assigning to the data of one."""

from __future__ import annotations

from collections.abc import Sequence

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat
from clorch.distributed.fsdp._first.parts import Part


class EndToEnd:
    """This rank's parts of a wrapper's trained parameters, or of all if none is trained."""

    def __init__(self, parts: Sequence[Part]) -> None:
        parts = [part for part in parts if part.parameter.requires_grad] or parts
        self._parameters, self._fqns = [part.parameter for part in parts], [part.name for part in parts]
        first = self._parameters[0]
        self.dtype, self.device, self.requires_grad = first.dtype, first.device, first.requires_grad

    def numel(self) -> int:
        return sum(parameter.numel() for parameter in self._parameters)

    @property
    def data(self) -> Tensor:
        """A copy."""
        joined: Tensor = cat([parameter.detach().flatten() for parameter in self._parameters])
        return joined

    @data.setter
    def data(self, data: Tensor) -> None:
        pieces = data.split([parameter.numel() for parameter in self._parameters])
        for parameter, piece in zip(self._parameters, pieces, strict=True):
            parameter.data = piece.reshape(parameter.shape).clone()
        self.dtype = data.dtype
