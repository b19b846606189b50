"""The layers that mark where a model could be quantized. Until it is, they compute in floats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat
from clorch.nn import Identity, Module


class _Stub(Module):
    def __init__(self, qconfig: Any = None) -> None:
        super().__init__()
        if qconfig:
            self.qconfig = qconfig

    def forward(self, x: Tensor) -> Tensor:
        return x


class QuantStub(_Stub):
    pass


class DeQuantStub(_Stub):
    pass


class FloatFunctional(Module):
    def __init__(self) -> None:
        super().__init__()
        self.activation_post_process = Identity()

    def forward(self, x: Tensor) -> Tensor:
        raise RuntimeError("FloatFunctional has no forward. Call one of its operations, such as add")

    def add(self, x: Tensor, y: Tensor) -> Any:
        return self.activation_post_process(x + y)

    def add_relu(self, x: Tensor, y: Tensor) -> Any:
        return self.activation_post_process((x + y).relu())

    def add_scalar(self, x: Tensor, y: float) -> Tensor:
        return x + y

    def mul(self, x: Tensor, y: Tensor) -> Any:
        return self.activation_post_process(x * y)

    def mul_scalar(self, x: Tensor, y: float) -> Tensor:
        return x * y

    def matmul(self, x: Tensor, y: Tensor) -> Any:
        return self.activation_post_process(x @ y)

    def cat(self, x: Sequence[Tensor], dim: int = 0) -> Any:
        return self.activation_post_process(cat(x, dim))
