"""LSTM and GRU cells and layers in compiled loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._operators.toolkit import Array, Loops, loops
from clorch._runtime.ir.layout import Spec
from clorch._runtime.loops.arrays import contiguous, empty, outer_products, product

GATES = {"lstm": 4, "gru": 3}


def _step(from_input: Array, from_hidden: Array, states: Sequence[Array]) -> list[Array]:
    new = [empty(state.shape) for state in states]
    (loops.lstm if len(states) == 2 else loops.gru)(states[-1], from_input, from_hidden, *new)
    return new


def _pull_back(
    grads: Sequence[Any], from_input: Array, from_hidden: Array, last_state: Array, for_input: Array, for_hidden: Array
) -> Array:
    """Fills the last two, which for an LSTM are one array. Returns the gradient for the last of the states."""
    for_state = empty(last_state.shape)
    if len(grads) == 2:
        loops.lstm_gradient(last_state, from_input, from_hidden, *grads, for_input, for_state)
    else:
        loops.gru_gradient(last_state, from_input, from_hidden, *grads, for_input, for_hidden, for_state)
    return for_state


def _for_projections(shape: Sequence[int], states: Sequence[Any]) -> tuple[Array, Array]:
    for_input = empty(shape)
    return for_input, for_input if len(states) == 2 else empty(shape)


def _step_gradients(grad: Any, from_input: Array, from_hidden: Array, states: Sequence[Array]) -> tuple[Any, ...]:
    for_input, for_hidden = _for_projections(from_input.shape, states)
    for_state = _pull_back(
        grad if len(states) == 2 else [grad], from_input, from_hidden, states[-1], for_input, for_hidden
    )
    return for_input, for_hidden, [np.zeros_like(states[0]), for_state] if len(states) == 2 else [for_state]


def _layer(projected: Array, states: Sequence[Array], w_hh: Array, b_hh: Any, reverse: bool) -> tuple[Array, ...]:
    columns, from_hidden, projected = contiguous(w_hh.T), empty(projected.shape), contiguous(projected)
    # Each has the first state at the end from which the steps start.
    histories = [empty((len(projected) + 1, *state.shape)) for state in states]
    earlier, later = ([each[1:] for each in histories], [each[:-1] for each in histories])[:: 1 if reverse else -1]
    steps, cell = range(len(projected))[:: -1 if reverse else 1], loops.lstm if len(states) == 2 else loops.gru
    for history, state in zip(earlier, states, strict=True):
        history[steps[0]] = state
    for step in steps:
        loops.multiply(from_hidden[step], earlier[0][step], columns, b_hh, 0, 1)
        cell(earlier[-1][step], projected[step], from_hidden[step], *[each[step] for each in later])
    return later[0], *[each[steps[-1]].copy() for each in later], from_hidden, *earlier


def _layer_gradients(
    grad: Sequence[Any], residuals: Sequence[Array], projected: Array, w_hh: Array, reverse: bool
) -> tuple[Any, ...]:
    (from_hidden, *earlier), for_outputs = residuals, grad[0]
    for_input, for_hidden = _for_projections(projected.shape, earlier)
    carried = [np.zeros_like(state[0]) if each is None else each for each, state in zip(grad[1:], earlier, strict=True)]
    for step in range(len(projected))[:: 1 if reverse else -1]:
        if for_outputs is not None:
            carried[0] = loops.added(carried[0], for_outputs[step])
        direct = _pull_back(
            carried, projected[step], from_hidden[step], earlier[-1][step], for_input[step], for_hidden[step]
        )
        through_gates = product(for_hidden[step], w_hh)
        carried = [through_gates, direct] if len(earlier) == 2 else [loops.added(through_gates, direct)]
    return for_input, carried, outer_products(for_hidden, earlier[0]), for_hidden


def _suits_layer(w_hr_spec: Spec | None, lengths_spec: Spec | None, cell: str) -> bool:
    return cell in GATES and w_hr_spec is None and lengths_spec is None


def _suits_step(from_input_spec: Spec, from_hidden_spec: Spec) -> bool:
    return from_input_spec.shape == from_hidden_spec.shape


STEP = Loops(_step, {("from_input", "from_hidden", "states"): _step_gradients}, _suits_step)
LAYER = Loops(_layer, {("projected", "states", "w_hh", "b_hh"): _layer_gradients}, _suits_layer)
