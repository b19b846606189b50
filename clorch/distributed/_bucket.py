"""What a communication hook is given."""

from __future__ import annotations

from collections.abc import Sequence

from clorch._core.tensor.base import Tensor

__all__ = ["GradBucket"]


class GradBucket:
    """This rank's gradients for some parameters, one after another in a vector."""

    def __init__(self, index: int, is_last: bool, parameters: Sequence[Tensor], buffer: Tensor) -> None:
        self._index, self._is_last, self._parameters, self._buffer = index, is_last, list(parameters), buffer

    def index(self) -> int:
        return self._index

    def is_last(self) -> bool:
        return self._is_last

    def parameters(self) -> list[Tensor]:
        return list(self._parameters)

    def buffer(self) -> Tensor:
        return self._buffer

    def set_buffer(self, buffer: Tensor) -> None:
        self._buffer = buffer

    def gradients(self) -> list[Tensor]:
        """Views of the buffer, in the shapes of the parameters."""
        pieces = self._buffer.split([parameter.numel() for parameter in self._parameters])
        return [piece.view(parameter.shape) for piece, parameter in zip(pieces, self._parameters, strict=True)]
