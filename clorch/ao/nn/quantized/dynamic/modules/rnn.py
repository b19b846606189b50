"""Dynamically quantized recurrent layers and cells.

A new one has random weights, drawn as PyTorch draws them, so that a seeded program goes on with the same numbers.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.neural.quantized import quantized_recurrence
from clorch._operators.neural.recurrence import _gated_step, require_two_states
from clorch._operators.sampling import randn
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.unheld_dtypes import qint8
from clorch.ao._schemes import scheme_for, scheme_of
from clorch.ao.nn.quantized.dynamic.modules._packed import PackedWeight, Quantized, require_float32, require_type
from clorch.nn._recurrent_exports import _Network
from clorch.nn.modules._cells import _with_batch
from clorch.nn.modules.rnn import _GATE_COUNTS, _Recurrent, _states
from clorch.nn.modules.utils import _changed_settings

__all__ = ["GRU", "LSTM", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]


class _Weights(Quantized):
    """Each child is named as a float layer's weight is, such as `weight_ih_l0`, and holds the matching bias too."""

    def _packed(self) -> Iterator[tuple[str, str, Any]]:
        return ((name, name.replace("weight", "bias"), packed) for name, packed in self._modules.items())

    def _take_weights(self, layer: nn.Module) -> Self:
        for name, bias, _ in self._packed():
            self._modules[name] = PackedWeight(getattr(layer, name), getattr(layer, bias, None), scheme_of(layer))
        return self

    def get_weight(self) -> dict[str, Tensor]:
        """New float32 tensors of the values that the stored weights stand for."""
        return {name: packed.widened() for name, _, packed in self._packed()}

    def get_bias(self) -> dict[str, Tensor | None]:
        return {bias: packed.bias for _, bias, packed in self._packed()}


class _QuantizedNetwork(_Network):
    def _run_direction(self, input: Tensor, layer: int, direction: int, lengths: Tensor | None) -> Any:
        index = layer * self.directions + direction
        ih, hh = self.params[2 * index : 2 * index + 2]
        states = [state[index] for state in self.states]
        settings = (lengths, self.cell, direction == 1)
        return quantized_recurrence(ih.project(input), states, hh.weight, hh.scale, hh.bias, *settings)


class RNNBase(_Weights, _Recurrent):
    """Takes and returns what `nn.RNNBase` does, in float32."""

    _FLOAT_MODULE: ClassVar[type[nn.Module]] = nn.RNNBase
    proj_size = 0

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        dtype: dtypes.dtype = qint8,
    ) -> None:
        super().__init__()
        if mode not in ("LSTM", "GRU"):
            raise ValueError(f"mode takes 'LSTM' or 'GRU', not {mode!r}")
        if isinstance(dropout, bool) or not isinstance(dropout, int | float) or not 0 <= dropout <= 1:
            raise ValueError(f"dropout takes a probability from 0 to 1, not {dropout!r}")
        self.mode, self.input_size, self.hidden_size, self.num_layers = mode, input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout, self.bidirectional = bias, batch_first, float(dropout), bidirectional
        self.dtype, rows = dtype, _GATE_COUNTS[mode] * hidden_size
        for layer, suffix in itertools.product(range(num_layers), ["", "_reverse"][: self._directions]):
            weights = randn(rows, hidden_size * self._directions if layer else input_size), randn(rows, hidden_size)
            for kind, weight in zip(("ih", "hh"), weights, strict=True):
                packed = PackedWeight(weight, randn(rows) if bias else None, scheme_for(dtype))
                self.add_module(f"weight_{kind}_l{layer}{suffix}", packed)
        self.eval()

    @classmethod
    def from_float(cls, mod: nn.Module, use_precomputed_fake_quant: bool = False) -> Self:
        """The second argument concerns only static quantization, as in PyTorch."""
        require_type(mod, cls._FLOAT_MODULE)
        if mod.proj_size:
            raise NotImplementedError("An LSTM with proj_size cannot be quantized. Leave it out of qconfig_spec")
        settings: Any = (
            mod.num_layers,
            mod.bias,
            mod.batch_first,
            mod.dropout,
            mod.bidirectional,
            scheme_of(mod).dtype,
        )
        return cls(mod.input_size, mod.hidden_size, *settings)._take_weights(mod)

    def _run_network(self, input: Tensor, hx: Any, batch_sizes: Tensor | None) -> Any:
        for state in _states(hx):
            require_float32(state)
        settings = (self.num_layers, self.dropout, self.training, self.bidirectional)
        network = _QuantizedNetwork(self.mode.lower(), _states(hx), list(self._modules.values()), False, *settings)
        if batch_sizes is None:
            return network.run_padded(input, self.batch_first)
        return network.run_packed(input, batch_sizes)


class LSTM(RNNBase):
    """`nn.LSTM` for inference. Takes the arguments of `RNNBase` after `mode`."""

    _FLOAT_MODULE = nn.LSTM

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)

    def _state_shapes(self, input: Tensor, batch_sizes: Tensor | None) -> list[tuple[int, int, int]]:
        return super()._state_shapes(input, batch_sizes) * 2

    def forward(self, input: Any, hx: Sequence[Tensor] | None = None) -> tuple[Any, tuple[Tensor, Tensor]]:
        if hx is not None:
            require_two_states(hx)
        return self._run(input, hx)


class GRU(RNNBase):
    """`nn.GRU` for inference. Takes the arguments of `RNNBase` after `mode`."""

    _FLOAT_MODULE = nn.GRU

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)

    def forward(self, input: Any, hx: Tensor | None = None) -> tuple[Any, Tensor]:
        if hx is not None and not isinstance(hx, Tensor):
            raise AttributeError(f"GRU takes one tensor as hx, not a {type(hx).__name__}")
        return self._run(input, hx)


class RNNCellBase(_Weights):
    """Takes and returns what `nn.RNNCellBase` does, in float32."""

    _FLOAT_MODULE: ClassVar[type[nn.Module]] = nn.RNNCellBase

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, num_chunks: int = 4, dtype: dtypes.dtype = qint8
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias, self.weight_dtype = input_size, hidden_size, bias, dtype
        rows = num_chunks * hidden_size
        bias_ih, bias_hh = (randn(rows), randn(rows)) if bias else (None, None)
        self.weight_ih = PackedWeight(randn(rows, input_size), bias_ih, scheme_for(dtype))
        self.weight_hh = PackedWeight(randn(rows, hidden_size), bias_hh, scheme_for(dtype))

    @classmethod
    def from_float(cls, mod: nn.Module, use_precomputed_fake_quant: bool = False) -> Self:
        """The second argument concerns only static quantization, as in PyTorch."""
        require_type(mod, cls._FLOAT_MODULE)
        own = {"nonlinearity": mod.nonlinearity} if isinstance(mod, nn.RNNCell) else {}
        return cls(mod.input_size, mod.hidden_size, mod.bias, dtype=scheme_of(mod).dtype, **own)._take_weights(mod)

    def extra_repr(self) -> str:
        changed = _changed_settings(self, bias=True, nonlinearity="tanh")
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *changed])

    def _step(self, input: Tensor, given: Sequence[Tensor | None], cell: str) -> list[Tensor]:
        batch, *states = _with_batch(self, input, given)
        for state in states:
            require_float32(state)
            if state.shape != (expected := (len(batch), self.hidden_size)):
                raise RuntimeError(f"Expected a hidden state of shape {list(expected)}, but got {list(state.shape)}")
        projections = self.weight_ih.project(batch), self.weight_hh.project(states[0])
        if cell in ("tanh", "relu"):
            new = [getattr(projections[0] + projections[1], cell)()]
        else:
            new = _gated_step(*projections, [state.detach() for state in states], cell)
        return [state if input.ndim == 2 else state.squeeze(0) for state in new]


class RNNCell(RNNCellBase):
    """`nn.RNNCell` for inference."""

    _FLOAT_MODULE = nn.RNNCell

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        dtype: dtypes.dtype = qint8,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if self.nonlinearity not in ("tanh", "relu"):
            raise RuntimeError(f"nonlinearity takes 'tanh' or 'relu', not '{self.nonlinearity}'")
        return self._step(input, [hx], self.nonlinearity)[0]


class GRUCell(RNNCellBase):
    """`nn.GRUCell` for inference."""

    _FLOAT_MODULE = nn.GRUCell

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True, dtype: dtypes.dtype = qint8) -> None:
        super().__init__(input_size, hidden_size, bias, 3, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(input, [hx], "gru")[0]


class LSTMCell(RNNCellBase):
    """`nn.LSTMCell` for inference."""

    _FLOAT_MODULE = nn.LSTMCell

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True, dtype: dtypes.dtype = qint8) -> None:
        super().__init__(input_size, hidden_size, bias, 4, dtype)

    def forward(self, input: Tensor, hx: Sequence[Tensor] | None = None) -> tuple[Tensor, Tensor]:
        if hx is not None:
            require_two_states(hx)
        hidden, memory = self._step(input, hx or (None, None), "lstm")
        return hidden, memory
