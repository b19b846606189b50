"""Single steps of recurrent layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.neural.recurrence import gru_cell, lstm_cell, require_two_states, rnn_relu_cell, rnn_tanh_cell
from clorch.nn import init
from clorch.nn.modules.module import Module
from clorch.nn.modules.utils import Device, Dtype, _changed_settings, _unset_parameter

__all__ = ["GRUCell", "LSTMCell", "RNNCell", "RNNCellBase"]


def _reset_recurrent(layer: Module) -> None:
    bound = 1 / math.sqrt(layer.hidden_size) if layer.hidden_size else 0
    for parameter in layer.parameters():
        init.uniform_(parameter, -bound, bound)


class RNNCellBase(Module):
    """The weights of `num_chunks` gates. A cell maps `([B,] I)` and states of `([B,] H)` to new states."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool, num_chunks: int, device: Device = None, dtype: Dtype = None
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        rows = num_chunks * hidden_size
        self.register_parameter("weight_ih", _unset_parameter((rows, input_size), device, dtype))
        self.register_parameter("weight_hh", _unset_parameter((rows, hidden_size), device, dtype))
        self.register_parameter("bias_ih", _unset_parameter(rows, device, dtype, bias))
        self.register_parameter("bias_hh", _unset_parameter(rows, device, dtype, bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _reset_recurrent(self)

    def extra_repr(self) -> str:
        changed = _changed_settings(self, bias=True, nonlinearity="tanh")
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *changed])


def _with_batch(cell: Module, input: Tensor, states: Sequence[Tensor | None]) -> list[Tensor]:
    """The input and the states, each with a batch dimension. A missing state is zero."""
    tensors = [input, *(input.new_zeros(*input.shape[:-1], cell.hidden_size) if s is None else s for s in states)]
    for position, tensor in enumerate(tensors):
        if tensor.ndim not in (1, 2):
            name = "hidden" if position else "input"
            raise ValueError(f"{type(cell).__name__}: Expected {name} to be 1D or 2D, got {tensor.ndim}D instead")
    return tensors if input.ndim == 2 else [tensor.unsqueeze(0) for tensor in tensors]


def _weights(cell: RNNCellBase) -> tuple[Any, ...]:
    return cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh


def _next_state(cell: RNNCellBase, step: Callable[..., Tensor], input: Tensor, state: Tensor | None) -> Tensor:
    hidden = step(*_with_batch(cell, input, [state]), *_weights(cell))
    return hidden if input.ndim == 2 else hidden.squeeze(0)


class RNNCell(RNNCellBase):
    """One step of `RNN`. `nonlinearity` is "tanh" or "relu"."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if self.nonlinearity not in ("tanh", "relu"):
            raise RuntimeError(f"nonlinearity takes 'tanh' or 'relu', not '{self.nonlinearity}'")
        return _next_state(self, rnn_tanh_cell if self.nonlinearity == "tanh" else rnn_relu_cell, input, hx)


class GRUCell(RNNCellBase):
    """One step of `GRU`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: Dtype = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return _next_state(self, gru_cell, input, hx)


class LSTMCell(RNNCellBase):
    """One step of `LSTM`. Its states are the pair `(h, c)`."""

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Device = None, dtype: Dtype = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: Sequence[Tensor] | None = None) -> tuple[Tensor, Tensor]:
        if hx is not None:
            require_two_states(hx)
        batch, *states = _with_batch(self, input, hx or (None, None))
        hidden, memory = lstm_cell(batch, states, *_weights(self))
        return (hidden, memory) if input.ndim == 2 else (hidden.squeeze(0), memory.squeeze(0))
