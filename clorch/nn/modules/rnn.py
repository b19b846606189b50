"""Stacks of recurrent layers."""

from __future__ import annotations

import itertools
import math
import numbers
import warnings
from collections.abc import Sequence
from typing import Any

import clorch
from clorch._core.modes import modes
from clorch._core.tensor import Tensor
from clorch.nn import functional as F
from clorch.nn import init
from clorch.nn.functional._recurrence import gru_layer, lstm_layer, rnn_layer
from clorch.nn.modules.module import Module
from clorch.nn.modules.utils import Device, Dtype, _settings, _unset_parameter
from clorch.nn.utils.rnn import PackedSequence, _Packing

__all__ = ["GRU", "LSTM", "RNN", "RNNBase"]

_GATE_COUNTS = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


class RNNBase(Module):
    """Takes `(T, B, I)`, `(B, T, I)` with `batch_first`, `(T, I)` or a `PackedSequence`, and optionally the states.

    Returns the last layer's outputs in the same form, and the final states as `(layers * directions, [B,] H)`.
    """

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
        proj_size: int = 0,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__()
        if isinstance(dropout, bool) or not isinstance(dropout, numbers.Number) or not 0 <= float(dropout) <= 1:
            raise ValueError(f"dropout should be a number in range [0, 1], not {dropout!r}")
        self.mode, self.input_size, self.hidden_size, self.proj_size = mode, input_size, hidden_size, proj_size
        self.num_layers, self.bidirectional, self.dropout = num_layers, bidirectional, float(dropout)
        self.bias, self.batch_first = bias, batch_first
        self._check_settings()
        self._all_weights: list[list[str]] = []
        for layer, suffix in itertools.product(range(num_layers), ["", "_reverse"][: self._directions]):
            shapes = {f"{kind}_l{layer}{suffix}": shape for kind, shape in self._weight_shapes(layer).items()}
            for name, shape in shapes.items():
                self.register_parameter(name, _unset_parameter(shape, device, dtype))
            self._all_weights.append(list(shapes))
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self.reset_parameters()

    def _check_settings(self) -> None:
        for name, kind in {"bias": bool, "batch_first": bool, "input_size": int, "hidden_size": int}.items():
            if not isinstance(getattr(self, name), kind):
                raise TypeError(f"{name} should be of type {kind.__name__}, got: {type(getattr(self, name)).__name__}")
        for name in ("input_size", "hidden_size", "num_layers"):
            if getattr(self, name) <= 0:
                raise ValueError(f"{name} must be greater than zero")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(f"proj_size has to be smaller than hidden_size and not negative, but is {self.proj_size}")
        if self.mode not in _GATE_COUNTS:
            raise ValueError(f"Unrecognized RNN mode: {self.mode}")
        if self.dropout and self.num_layers == 1:
            warnings.warn("dropout comes between recurrent layers, so it does nothing with num_layers=1", stacklevel=4)

    @property
    def _directions(self) -> int:
        return 2 if self.bidirectional else 1

    def _weight_shapes(self, layer: int) -> dict[str, tuple[int, ...]]:
        gates, width = _GATE_COUNTS[self.mode] * self.hidden_size, self.proj_size or self.hidden_size
        inputs = width * self._directions if layer else self.input_size
        shapes: dict[str, tuple[int, ...]] = {"weight_ih": (gates, inputs), "weight_hh": (gates, width)}
        if self.bias:
            shapes |= {"bias_ih": (gates,), "bias_hh": (gates,)}
        if self.proj_size:
            shapes["weight_hr"] = (self.proj_size, self.hidden_size)
        return shapes

    @property
    def all_weights(self) -> list[list[Tensor]]:
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def flatten_parameters(self) -> None:
        """A speed hint for cuDNN. XLA lays the weights out itself."""

    def __getstate__(self) -> dict[str, Any]:
        # PyTorch needs this list to load the pickle.
        return {
            **super().__getstate__(),
            "_flat_weights": [getattr(self, name, None) for name in self._flat_weights_names],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({key: value for key, value in state.items() if key != "_flat_weights"})

    def extra_repr(self) -> str:
        defaults = {
            "proj_size": 0,
            "num_layers": 1,
            "bias": True,
            "batch_first": False,
            "dropout": 0,
            "bidirectional": False,
        }
        changed = [_settings(self, name) for name, default in defaults.items() if getattr(self, name) != default]
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *changed])

    def _run(self, input: Any, states: Sequence[Tensor] | None) -> tuple[Any, list[Tensor]]:
        if isinstance(input, PackedSequence):
            return self._run_packed(input, states)
        name = type(self).__name__
        if input.ndim not in (2, 3):
            raise ValueError(f"{name}: Expected input to be 2D or 3D, got {input.ndim}D instead")
        if states is not None and any(state.ndim != input.ndim for state in states):
            raise RuntimeError(
                f"For {input.ndim}-D input, hx should also be {input.ndim}-D, not {[s.ndim for s in states]}"
            )
        if input.ndim == 2:
            output, last = self._run_layers(input.unsqueeze(1), states and [state.unsqueeze(1) for state in states])
            return output.squeeze(1), [state.squeeze(1) for state in last]
        if not self.batch_first:
            return self._run_layers(input, states)
        output, last = self._run_layers(input.transpose(0, 1), states)
        return output.transpose(0, 1), last

    def _run_packed(self, input: PackedSequence, states: Sequence[Tensor] | None) -> tuple[Any, list[Tensor]]:
        data, batch_sizes, order, original_order = input
        if data.ndim != 2:
            raise RuntimeError(f"input must have 2 dimensions, got {data.ndim}")
        packing = _Packing(batch_sizes, data.device)
        if states is not None and order is not None:
            self._check_states(states, len(order))
            states = [state[:, order] for state in states]
        output, last = self._run_layers(packing.pad(data), states, packing)
        if original_order is not None:
            last = [state[:, original_order].contiguous() for state in last]
        return PackedSequence(packing.pack(output), batch_sizes, order, original_order), last

    def _state_shapes(self, batch: int) -> list[tuple[int, int, int]]:
        widths = [self.proj_size or self.hidden_size, self.hidden_size]
        return [(len(self._all_weights), batch, width) for width in widths[: 2 if self.mode == "LSTM" else 1]]

    def _check_states(self, states: Sequence[Tensor], batch: int) -> None:
        expected, given = self._state_shapes(batch), [tuple(state.shape) for state in states]
        if given != expected:
            raise RuntimeError(
                f"Expected hidden size {', '.join(map(str, expected))}, got {', '.join(map(str, given))}"
            )

    def _check_input(self, input: Tensor, weight: Tensor) -> None:
        if input.dtype is not weight.dtype and modes.autocast is None:
            raise ValueError(f"RNN input dtype ({input.dtype}) does not match weight dtype ({weight.dtype})")
        if input.size(-1) != self.input_size:
            raise RuntimeError(
                f"input.size(-1) must be equal to input_size. Expected {self.input_size}, got {input.size(-1)}"
            )
        if not len(input):
            raise RuntimeError("Expected sequence length to be larger than 0 in RNN")

    def _run_layers(
        self, input: Tensor, states: Sequence[Tensor] | None, packing: _Packing | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        weights, directions = self.all_weights, self._directions
        self._check_input(input, weights[0][0])
        if states is None:
            starts = [[input.new_zeros(shape[1:]) for shape in self._state_shapes(input.size(1))]] * len(weights)
        else:
            self._check_states(states, input.size(1))
            starts = [[state[index] for state in states] for index in range(len(weights))]
        lengths = None if packing is None else packing.lengths.to(input.device)
        ends = []
        for layer in range(self.num_layers):
            if layer and self.training and self.dropout:
                input = self._dropped(input, packing)
            outputs = []
            for direction in range(directions):
                index = layer * directions + direction
                output, *end = self._run_direction(input, starts[index], weights[index], direction == 1, lengths)
                outputs.append(output)
                ends.append(end)
            input = clorch.cat(outputs, 2) if self.bidirectional else outputs[0]
        return input, [clorch.stack(each) for each in zip(*ends, strict=True)]

    def _dropped(self, input: Tensor, packing: _Packing | None) -> Tensor:
        if packing is None:
            return F.dropout(input, self.dropout)
        return packing.pad(F.dropout(packing.pack(input), self.dropout))  # PyTorch draws no numbers for the padding.

    def _run_direction(
        self, input: Tensor, states: list[Tensor], weights: list[Tensor], reverse: bool, lengths: Tensor | None
    ) -> Any:
        common = (input, *states, *weights[:2], *(weights[2:4] if self.bias else (None, None)))
        if self.mode == "LSTM":
            return lstm_layer(*common, weights[-1] if self.proj_size else None, reverse, lengths)
        if self.mode == "GRU":
            return gru_layer(*common, reverse, lengths)
        return rnn_layer(*common, "tanh" if self.mode == "RNN_TANH" else "relu", reverse, lengths)


class LSTM(RNNBase):
    """Long short-term memory. Takes the arguments of `RNNBase` after `mode`. Its states are the pair `(h, c)`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)

    def forward(self, input: Any, hx: Sequence[Tensor] | None = None) -> tuple[Any, tuple[Tensor, Tensor]]:
        output, (hidden, memory) = self._run(input, None if hx is None else list(hx))
        return output, (hidden, memory)


class _OneState(RNNBase):
    def __init__(self, mode: str, *args: Any, **kwargs: Any) -> None:
        if "proj_size" in kwargs or any(args[7:8]):
            raise ValueError("proj_size argument is only supported for LSTM, not RNN or GRU")
        super().__init__(mode, *args, **kwargs)

    def forward(self, input: Any, hx: Tensor | None = None) -> tuple[Any, Tensor]:
        output, (hidden,) = self._run(input, None if hx is None else [hx])
        return output, hidden


class GRU(_OneState):
    """Gated recurrent units. Takes the arguments of `RNNBase` after `mode`, apart from `proj_size`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class RNN(_OneState):
    """An Elman network. Takes the arguments of `GRU`, with `nonlinearity` ("tanh" or "relu") in fourth place."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"Unknown nonlinearity '{nonlinearity}'. Select from 'tanh' or 'relu'.")
        super().__init__(f"RNN_{nonlinearity.upper()}", input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity
