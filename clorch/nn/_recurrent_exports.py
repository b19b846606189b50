"""Whole recurrent networks as functions of a flat list of weights, which PyTorch offers at the top level."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from clorch._operators.joining import cat, stack
from clorch._operators.neural import recurrence as _recurrence
from clorch._operators.neural.dropout import dropout
from clorch._operators.neural.recurrence import gru_cell, lstm_cell, rnn_relu_cell, rnn_tanh_cell
from clorch._operators.toolkit import Tensor, composite
from clorch.nn.utils.rnn import _Packing

__all__ = ["gru", "gru_cell", "lstm", "lstm_cell", "rnn_relu", "rnn_relu_cell", "rnn_tanh", "rnn_tanh_cell"]


@dataclass
class _Network:
    """Its methods return the last layer's outputs and then the final states."""

    cell: str
    states: Sequence[Tensor]
    params: Sequence[Any]
    has_biases: bool
    num_layers: int
    dropout: float
    train: bool
    bidirectional: bool

    def __post_init__(self) -> None:
        self.directions = 2 if self.bidirectional else 1
        self.projects = self.states[0].size(-1) != self.states[-1].size(-1)
        self.params_each = 2 + 2 * bool(self.has_biases) + self.projects
        expected = self.num_layers * self.directions * self.params_each
        if len(self.params) != expected:
            raise RuntimeError(f"Expected {expected} weights and biases for this network, but got {len(self.params)}")

    def run_padded(self, input: Tensor, batch_first: bool) -> tuple[Tensor, ...]:
        if input.ndim != 3:
            raise IndexError(f"Expected an input with dimensions for time, batch and features, not {list(input.shape)}")
        if not batch_first:
            return self._run_layers(input, None)
        output, *last = self._run_layers(input.transpose(0, 1), None)
        return output.transpose(0, 1), *last

    def run_packed(self, data: Tensor, batch_sizes: Tensor) -> tuple[Tensor, ...]:
        packing = _Packing(batch_sizes, data.device)
        output, *last = self._run_layers(packing.pad(data), packing)
        return packing.pack(output), *last

    def _run_layers(self, input: Tensor, packing: _Packing | None) -> tuple[Tensor, ...]:
        if not len(input):
            raise RuntimeError("A recurrent layer cannot run on a sequence of length 0")
        leading = (self.num_layers * self.directions, input.size(1))
        for state in self.states:
            if state.shape[:-1] != leading:
                raise RuntimeError(f"Expected hidden size {(*leading, state.size(-1))}, got {list(state.shape)}")
        lengths = None if packing is None else packing.lengths.to(input.device)
        ends = []
        for layer in range(self.num_layers):
            if layer and self.train and self.dropout:
                input = self._dropped(input, packing)
            runs = [self._run_direction(input, layer, direction, lengths) for direction in range(self.directions)]
            input = cat([run[0] for run in runs], 2) if self.bidirectional else runs[0][0]
            ends += [run[1:] for run in runs]
        return input, *(stack(each) for each in zip(*ends, strict=True))

    def _dropped(self, input: Tensor, packing: _Packing | None) -> Tensor:
        if packing is None:
            return dropout(input, self.dropout)
        return packing.pad(dropout(packing.pack(input), self.dropout))  # PyTorch draws no numbers for the padding.

    def _run_direction(self, input: Tensor, layer: int, direction: int, lengths: Tensor | None) -> Any:
        index, reverse = layer * self.directions + direction, direction == 1
        weights = self.params[index * self.params_each : (index + 1) * self.params_each]
        biases = weights[2:4] if self.has_biases else (None, None)
        common = (input, *(state[index] for state in self.states), *weights[:2], *biases)
        if self.cell == "lstm":
            return _recurrence.lstm_layer(*common, weights[-1] if self.projects else None, reverse, lengths)
        if self.cell == "gru":
            return _recurrence.gru_layer(*common, reverse, lengths)
        return _recurrence.rnn_layer(*common, self.cell, reverse, lengths)


_SETTINGS = ("params", "has_biases", "num_layers", "dropout", "train", "bidirectional")
_PADDED, _PACKED = ("input", "hx", *_SETTINGS, "batch_first"), ("data", "batch_sizes", "hx", *_SETTINGS)


def _network_named(name: str) -> Any:
    @composite(name=name)
    def call(*args: Any, **kwargs: Any) -> Any:
        """Takes `(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)`.

        For a packed batch, `data, batch_sizes` replace `input`, and there is no `batch_first`.
        """
        has_sizes = len(args) > 1 and isinstance(args[1], Tensor) and args[1].ndim == 1
        names = _PACKED if has_sizes or "batch_sizes" in kwargs else _PADDED
        if len(args) > len(names) or kwargs.keys() != set(names[len(args) :]):
            raise TypeError(f"{name}() takes either ({', '.join(_PADDED)}) or ({', '.join(_PACKED)})")
        given = dict(zip(names, args, strict=False)) | kwargs
        if name == "lstm":
            _recurrence.require_two_states(given["hx"])
        states = given["hx"] if name == "lstm" else [given["hx"]]
        network = _Network(name.removeprefix("rnn_"), states, *(given[setting] for setting in _SETTINGS))
        if names is _PACKED:
            return network.run_packed(given["data"], given["batch_sizes"])
        return network.run_padded(given["input"], given["batch_first"])

    return call


lstm, gru, rnn_tanh, rnn_relu = map(_network_named, ("lstm", "gru", "rnn_tanh", "rnn_relu"))
