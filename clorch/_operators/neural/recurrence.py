"""One step, or one direction of one layer, of a recurrent network.

A layer's input is (time, batch, features), and `lengths` marks padded batches.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._operators.neural import recurrence_loops
from clorch._operators.neural.linear import linear
from clorch._operators.products import as_rows
from clorch._operators.toolkit import Array, Promote, Raw, Tensor, composite, op, xp
from clorch._runtime.ir.arrays import is_for_accelerator, matmul
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.record.threads import this_thread
from clorch._runtime.system.deferred import jax

_UNROLLED_STEPS = 16

# A cell maps the input's projection, the hidden state's projection and the states to the new states.


def _lstm_cell(from_input: Array, from_hidden: Array, hidden: Array, memory: Array) -> list[Array]:
    gates = from_input + from_hidden
    # Given one sigmoid for each gate, XLA's CPU backend makes a loop that takes several times as long.
    enter, forget, _, leave = xp.split(jax.nn.sigmoid(gates), 4, -1)
    memory = forget * memory + enter * xp.tanh(xp.split(gates, 4, -1)[2])
    return [leave * xp.tanh(memory), memory]


def _gru_cell(from_input: Array, from_hidden: Array, hidden: Array) -> list[Array]:
    reset_in, update_in, new_in = xp.split(from_input, 3, -1)
    reset_hidden, update_hidden, new_hidden = xp.split(from_hidden, 3, -1)
    candidate = xp.tanh(new_in + jax.nn.sigmoid(reset_in + reset_hidden) * new_hidden)
    return [candidate + jax.nn.sigmoid(update_in + update_hidden) * (hidden - candidate)]


_CELLS: dict[str, Any] = {
    "lstm": _lstm_cell,
    "gru": _gru_cell,
    "tanh": lambda from_input, from_hidden, hidden: [xp.tanh(from_input + from_hidden)],
    "relu": lambda from_input, from_hidden, hidden: [jax.nn.relu(from_input + from_hidden)],
}


def _advance(
    cell: str, live: Array | None, from_input: Array, from_hidden: Array, states: list[Array], w_hr: Array | None
) -> tuple[list[Array], Array]:
    """The new states and the output. Sequences that have ended keep their states, and put out zeros."""
    new = _CELLS[cell](from_input, from_hidden, *states)
    if w_hr is not None:
        new[0] = new[0] @ w_hr.T
    if live is None:
        return new, new[0]
    return [xp.where(live, *pair) for pair in zip(new, states, strict=True)], xp.where(live, new[0], 0)


def _scan(step: Any, start: Any, inputs: Any, reverse: bool) -> Any:
    """On a GPU a loop costs launches and copies at each turn, which can be half of a small layer's time."""
    return jax.lax.scan(step, start, inputs, reverse=reverse, unroll=_UNROLLED_STEPS if is_for_accelerator() else 1)


def _liveness(steps: int, lengths: Array | None) -> Array | None:
    return None if lengths is None else (xp.arange(steps)[:, None] < lengths)[..., None]


def _gradients(
    grad: Sequence[Array],
    residuals: Sequence[Array],
    projected: Array,
    w_hh: Array,
    w_hr: Array | None,
    lengths: Array | None,
    cell: str,
    reverse: bool,
) -> tuple[Any, ...]:
    """As `jax.vjp` of the scan, but with no second forward pass, and one large product for the weights' gradient."""

    def step(carried: Any, saved: Any) -> tuple[Any, Any]:
        for_states, for_w_hr = carried
        for_output, live, *primals = saved
        _, pull_back = jax.vjp(lambda *each: _advance(cell, live, *each), *primals, w_hr)
        for_input, for_hidden, for_states, more = pull_back((for_states, for_output))
        for_states[0] += matmul(for_hidden, w_hh)
        return (for_states, None if w_hr is None else for_w_hr + more), (for_input, for_hidden)

    from_hidden, *earlier_states = residuals
    start = (list(grad[1:]), None if w_hr is None else xp.zeros_like(w_hr))
    saved = (grad[0], _liveness(projected.shape[0], lengths), projected, from_hidden, earlier_states)
    (for_states, for_w_hr), (for_input, for_hidden) = _scan(step, start, saved, not reverse)
    return for_input, for_states, matmul(as_rows(for_hidden).T, as_rows(earlier_states[0])), for_hidden, for_w_hr


def _recur(
    projected: Array,
    states: Sequence[Array],
    w_hh: Array,
    b_hh: Array | None,
    w_hr: Array | None,
    lengths: Raw | None,
    cell: str,
    reverse: bool,
) -> tuple[Array, ...]:
    """The outputs and the last states, then as residuals what each step started from."""
    columns = w_hh.T

    def step(states: list[Array], inputs: Any) -> tuple[Any, Any]:
        from_input, live = inputs
        from_hidden = matmul(states[0], columns) if b_hh is None else matmul(states[0], columns) + b_hh
        new, output = _advance(cell, live, from_input, from_hidden, states, w_hr)
        return new, (output, from_hidden, states)

    inputs = (projected, _liveness(projected.shape[0], lengths))
    last, (outputs, from_hidden, earlier_states) = _scan(step, list(states), inputs, reverse)
    return outputs, *last, from_hidden, *earlier_states


def _recurred_shapes(
    projected_spec: Spec,
    states_spec: Sequence[Spec],
    w_hh_spec: Spec,
    b_hh_spec: Spec | None,
    w_hr_spec: Spec | None,
    lengths_spec: Spec | None,
    cell: str,
) -> list[Shape] | None:
    if projected_spec.ndim != 3 or not projected_spec.size or w_hh_spec.ndim != 2:
        return None
    (steps, batch, rows), width = projected_spec.shape, w_hh_spec.shape[1]
    hidden, rest = divmod(rows, recurrence_loops.GATES.get(cell, 1))
    states = [(batch, width), (batch, hidden)][: len(states_spec)]
    given = (w_hh_spec, b_hh_spec, w_hr_spec, lengths_spec, *states_spec)
    for spec, shape in zip(given, ((rows, width), (rows,), (width, hidden), (batch,), *states), strict=True):
        if spec is not None and spec.shape != shape:
            return None
    if rest or (w_hr_spec is None and width != hidden):
        return None
    return [(steps, batch, width), *states, projected_spec.shape, *[(steps, *state) for state in states]]


_TRAITS: dict[str, Any] = {
    "promote": Promote.MATMUL,
    "gradient": {("projected", "states", "w_hh", "b_hh", "w_hr"): _gradients},
    "saves": ("w_hh", "w_hr"),
    "name": "rnn",
    "shape": _recurred_shapes,
    "loops": recurrence_loops.LAYER,
    "depth": lambda w_hh_spec: w_hh_spec.shape[0],
}
_with_one_state, _with_two_states = op(**_TRAITS, residuals=2)(_recur), op(**_TRAITS, residuals=3)(_recur)


@composite()
def lstm_layer(
    input: Tensor,
    h0: Tensor,
    c0: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
    w_hr: Tensor | None,
    reverse: bool,
    lengths: Tensor | None,
) -> Any:
    return _with_two_states(linear(input, w_ih, b_ih), [h0, c0], w_hh, b_hh, w_hr, lengths, "lstm", reverse)


@composite()
def gru_layer(
    input: Tensor,
    h0: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
    reverse: bool,
    lengths: Tensor | None,
) -> Any:
    projected = linear(input, w_ih, b_ih)
    if this_thread().autocast is not None and h0.dtype is projected.dtype:  # The result keeps the state's narrow dtype.
        w_hh, b_hh = w_hh.to(h0.dtype), None if b_hh is None else b_hh.to(h0.dtype)
    return _with_one_state(projected, [h0], w_hh, b_hh, None, lengths, "gru", reverse)


@composite()
def rnn_layer(
    input: Tensor,
    h0: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
    nonlinearity: str,
    reverse: bool,
    lengths: Tensor | None,
) -> Any:
    return _with_one_state(linear(input, w_ih, b_ih), [h0], w_hh, b_hh, None, lengths, nonlinearity, reverse)


@op(
    promote=Promote.FLOAT,
    shape=lambda states_spec: [state.shape for state in states_spec],
    loops=recurrence_loops.STEP,
)
def _gated_step(from_input: Array, from_hidden: Array, states: Sequence[Array], cell: str) -> list[Array]:
    return _CELLS[cell](from_input, from_hidden, *states)


def _projections(
    input: Tensor, states: Sequence[Tensor], w_ih: Tensor, w_hh: Tensor, b_ih: Any, b_hh: Any, gates: int
) -> tuple[Tensor, Tensor]:
    """What the input and the hidden state contribute to the gates of one step."""
    if input.ndim != 2 or input.size(1) != w_ih.size(1):
        raise RuntimeError(f"Expected an input of shape (batch, {w_ih.size(1)}), but got {list(input.shape)}")
    batch, width = len(input), w_hh.size(1)
    for state in states:
        if state.shape != (batch, width):
            raise RuntimeError(f"Expected a hidden state of shape {[batch, width]}, but got {list(state.shape)}")
    if not len(w_ih) == len(w_hh) == gates * width:
        raise RuntimeError(f"Expected weights with {gates * width} rows, but got {len(w_ih)} and {len(w_hh)}")
    return linear(input, w_ih, b_ih), linear(states[0], w_hh, b_hh)


def require_two_states(hx: Any) -> None:
    if not isinstance(hx, tuple | list):
        raise TypeError(f"An LSTM's hx must be the pair of tensors (h, c), not {type(hx).__name__}")
    if len(hx) != 2:
        raise RuntimeError(f"An LSTM expects two hidden states, but got {len(hx)}")


@composite()
def lstm_cell(
    input: Tensor,
    hx: Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Any:
    require_two_states(hx)
    return _gated_step(*_projections(input, hx, w_ih, w_hh, b_ih, b_hh, gates=4), hx, "lstm")


@composite()
def gru_cell(
    input: Tensor, hx: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
) -> Any:
    return _gated_step(*_projections(input, [hx], w_ih, w_hh, b_ih, b_hh, gates=3), [hx], "gru")[0]


@composite()
def rnn_tanh_cell(
    input: Tensor, hx: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
) -> Any:
    from_input, from_hidden = _projections(input, [hx], w_ih, w_hh, b_ih, b_hh, gates=1)
    return (from_input + from_hidden).tanh()


@composite()
def rnn_relu_cell(
    input: Tensor, hx: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
) -> Any:
    from_input, from_hidden = _projections(input, [hx], w_ih, w_hh, b_ih, b_hh, gates=1)
    return (from_input + from_hidden).relu()
