"""Stacks of recurrent layers."""

from __future__ import annotations

import itertools
import numbers
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.neural.recurrence import require_two_states
from clorch._runtime.record.threads import this_thread
from clorch.nn import _recurrent_exports
from clorch.nn.modules._cells import GRUCell, LSTMCell, RNNCell, RNNCellBase, _reset_recurrent
from clorch.nn.modules.module import Module
from clorch.nn.modules.utils import Device, Dtype, _changed_settings, _unset_parameter
from clorch.nn.utils.rnn import PackedSequence

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_GATE_COUNTS = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


class _Recurrent(Module):
    """Checks and arranges a stack's inputs and states, however its weights are held."""

    @property
    def _directions(self) -> int:
        return 2 if self.bidirectional else 1

    def extra_repr(self) -> str:
        changed = _changed_settings(
            self, proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False
        )
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *changed])

    def check_input(self, input: Tensor, batch_sizes: Tensor | None) -> None:
        rank = 3 if batch_sizes is None else 2
        if input.ndim != rank:
            raise RuntimeError(f"input must have {rank} dimensions, got {input.ndim}")
        if input.size(-1) != self.input_size:
            raise RuntimeError(
                f"input_size is {self.input_size}, but the input has {input.size(-1)} features in its last dimension"
            )

    def get_expected_hidden_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
        batch = input.size(0 if self.batch_first else 1) if batch_sizes is None else int(batch_sizes[0])
        return self.num_layers * self._directions, batch, self.proj_size or self.hidden_size

    def check_hidden_size(
        self, hx: Tensor, expected_hidden_size: tuple[int, int, int], msg: str = "Expected hidden size {}, got {}"
    ) -> None:
        if hx.shape != expected_hidden_size:
            raise RuntimeError(msg.format(expected_hidden_size, list(hx.shape)))

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        self.check_input(input, batch_sizes)
        for state, shape in zip(_states(hidden), self._state_shapes(input, batch_sizes), strict=True):
            self.check_hidden_size(state, shape)

    def permute_hidden(self, hx: Any, permutation: Tensor | None) -> Any:
        """Reorder the batch in each state."""
        return hx if permutation is None else _map_states(lambda state: state.index_select(1, permutation), hx)

    def _state_shapes(self, input: Tensor, batch_sizes: Tensor | None) -> list[tuple[int, int, int]]:
        return [self.get_expected_hidden_size(input, batch_sizes)]

    def _run(self, input: Any, hx: Any) -> tuple[Any, Any]:
        if isinstance(input, PackedSequence):
            data, batch_sizes, order, original_order = input
            output, last = self._run_batch(data, hx, batch_sizes, order)
            return PackedSequence(output, batch_sizes, order, original_order), self.permute_hidden(last, original_order)
        if input.ndim not in (2, 3):
            raise ValueError(f"{type(self).__name__} takes a 2D sequence or a 3D batch, not a {input.ndim}D input")
        if hx is not None and any(state.ndim != input.ndim for state in _states(hx)):
            ranks = [state.ndim for state in _states(hx)]
            raise RuntimeError(f"For {input.ndim}-D input, hx should also be {input.ndim}-D, not {ranks}")
        if input.ndim == 3:
            return self._run_batch(input, hx)
        batch_dim = 0 if self.batch_first else 1
        hx = None if hx is None else _map_states(lambda state: state.unsqueeze(1), hx)
        output, last = self._run_batch(input.unsqueeze(batch_dim), hx)
        return output.squeeze(batch_dim), _map_states(lambda state: state.squeeze(1), last)

    def _run_batch(
        self, input: Tensor, hx: Any, batch_sizes: Tensor | None = None, order: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        if hx is None:
            self.check_input(input, batch_sizes)
            hx = _as_hx([input.new_zeros(shape) for shape in self._state_shapes(input, batch_sizes)])
        else:
            self.check_forward_args(input, hx, batch_sizes)
            hx = self.permute_hidden(hx, order)
        output, *last = self._run_network(input, hx, batch_sizes)
        return output, _as_hx(last)

    def _run_network(self, input: Tensor, hx: Any, batch_sizes: Tensor | None) -> Any:
        raise NotImplementedError


class RNNBase(_Recurrent):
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
            raise ValueError(f"dropout takes a probability from 0 to 1, not {dropout!r}")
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
            raise ValueError(f"proj_size={self.proj_size} is negative or not below hidden_size")
        if self.mode not in _GATE_COUNTS:
            raise ValueError(f"Unrecognized RNN mode: {self.mode}")
        if self.dropout and self.num_layers == 1:
            warnings.warn("dropout comes between recurrent layers, so it does nothing with num_layers=1", stacklevel=4)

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

    @property
    def _flat_weights(self) -> list[Any]:
        return [getattr(self, name, None) for name in self._flat_weights_names]

    def reset_parameters(self) -> None:
        _reset_recurrent(self)

    def flatten_parameters(self) -> None:
        """A speed hint for cuDNN. XLA lays the weights out itself."""

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_flat_weights": self._flat_weights}  # PyTorch needs it to load the pickle.

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({key: value for key, value in state.items() if key != "_flat_weights"})

    def check_input(self, input: Tensor, batch_sizes: Tensor | None) -> None:
        dtype = getattr(self, self._flat_weights_names[0]).dtype
        if input.dtype is not dtype and this_thread().autocast is None:
            raise ValueError(f"The input is {input.dtype}, but the weights are {dtype}. Convert one of them with .to()")
        super().check_input(input, batch_sizes)

    def _run_network(self, input: Tensor, hx: Any, batch_sizes: Tensor | None) -> Any:
        network = getattr(_recurrent_exports, self.mode.lower())
        settings = (self._flat_weights, self.bias, self.num_layers, self.dropout, self.training, self.bidirectional)
        if batch_sizes is None:
            return network(input, hx, *settings, self.batch_first)
        return network(input, batch_sizes, hx, *settings)


def _states(hx: Any) -> Sequence[Tensor]:
    """`hx` is one tensor, or for an LSTM a pair."""
    return [hx] if isinstance(hx, Tensor) else hx


def _as_hx(states: Sequence[Tensor]) -> Any:
    return states[0] if len(states) == 1 else tuple(states)


def _map_states(function: Callable[[Tensor], Tensor], hx: Any) -> Any:
    return _as_hx([function(state) for state in _states(hx)])


class LSTM(RNNBase):
    """Long short-term memory. Takes the arguments of `RNNBase` after `mode`. Its states are the pair `(h, c)`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)

    def get_expected_cell_size(self, input: Tensor, batch_sizes: Tensor | None) -> tuple[int, int, int]:
        count, batch, _ = self.get_expected_hidden_size(input, batch_sizes)
        return count, batch, self.hidden_size

    def _state_shapes(self, input: Tensor, batch_sizes: Tensor | None) -> list[tuple[int, int, int]]:
        return [*super()._state_shapes(input, batch_sizes), self.get_expected_cell_size(input, batch_sizes)]

    def forward(self, input: Any, hx: Sequence[Tensor] | None = None) -> tuple[Any, tuple[Tensor, Tensor]]:
        if hx is not None:
            require_two_states(hx)
        return self._run(input, hx)


class _OneState(RNNBase):
    def __init__(self, mode: str, *args: Any, **kwargs: Any) -> None:
        if "proj_size" in kwargs or any(args[7:8]):
            raise ValueError("Only LSTM takes proj_size")
        super().__init__(mode, *args, **kwargs)

    def forward(self, input: Any, hx: Tensor | None = None) -> tuple[Any, Tensor]:
        if hx is not None and not isinstance(hx, Tensor):
            raise AttributeError(f"{type(self).__name__} takes one tensor as hx, not a {type(hx).__name__}")
        return self._run(input, hx)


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
            raise ValueError(f"nonlinearity takes 'tanh' or 'relu', not '{nonlinearity}'")
        super().__init__(f"RNN_{nonlinearity.upper()}", input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity
