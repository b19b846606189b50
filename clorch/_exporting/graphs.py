"""A function of tensors, recorded once, as a pure function of JAX arrays."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import wrap
from clorch._exporting.wide import in_64_bit_mode
from clorch._runtime.execute import strict
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.layout import Spec, spec_of
from clorch._runtime.ir.limit import Limit
from clorch._runtime.ir.program import Part, evaluate, parts, scalar_specs
from clorch._runtime.memory.value import without_data
from clorch._runtime.random.streams import Counter
from clorch._runtime.record import capture
from clorch._runtime.system.deferred import jax, jnp
from clorch.jit._recording import Recording

Function = Callable[[list[Tensor]], Sequence[Tensor]]

_SEED = spec_of((), dtypes.int64, devices.CPU)


class _PureRecording(Recording):
    def __init__(self) -> None:
        super().__init__()
        self.capture.subject = "This model cannot become a pure function"
        self.capture.purity = capture.Purity(Counter(0), self.capture.placeholder(_SEED))


def mark_cut() -> None:
    """Called by a function that is being recorded, to end the first half of its graph."""
    present: Any = capture.current()
    present.purity.cut = len(present.steps)


class Check(NamedTuple):
    """What the module would raise if an index, a label or a divisor were bad."""

    error: type[Exception]
    message: str


def checks_so_far() -> list[tuple[Tensor, Check]]:
    """Called by a function that is being recorded. Each tensor is one bool, which says that a check is passed."""
    present: Any = capture.current()
    found = []
    for limit, (value, *_), line in [each for each in present.checks if type(each.check) is Limit]:
        elements: Any = wrap(value).to(limit.dtype or value.spec.dtype)
        spans = [(elements >= low) & (elements <= high) for low, high in limit.spans]
        line = re.sub(r'(?<=File ").*[/\\](?=.*", line)', "", line)  # It may be saved, and handed on.
        # The message's numbers may be those of other sizes.
        message = f"{re.sub(r'[{][}]|-?[0-9]+', '?', limit.message)}. In the model, the call is at\n{line}"
        found.append((functools.reduce(operator.or_, spans).all(), Check(limit.error, message)))
    return found


class Graph:
    """Values are known by their sources, as in a program. The first half is what precedes `mark_cut`, or else all."""

    def __init__(self, function: Function, specs: Sequence[Spec]) -> None:
        examples = [wrap(without_data(spec)) for spec in specs]
        recording = _PureRecording.of(lambda tensors: list(function(tensors)), ((examples,), {}), examples)
        recorded: Any = recording.capture
        self.outputs = [result.source for result in recording.returned]
        self.program = recording.program._replace(outputs=tuple({each: None for each in self.outputs if each >= 0}))
        self.scalars = [*map(_constant, recorded.scalars, scalar_specs(self.program))]
        self.arguments = [~place for place, _ in recording.arguments]
        self.constants = {~place: np.array(value.numpy()) for place, value in recording.constants.items()}
        self.constants |= _older_tensors(recording)
        self.seed, self.lines = ~0, recording.capture.lines
        self.random_line = recording.line_of(self.seed)
        self.first_steps = self.program.steps[: recorded.purity.cut]
        self._first_results = sum(len(step[0].outputs) for step in self.first_steps)

    @functools.cached_property
    def halves(self) -> list[list[Part]]:
        """The exporters record many graphs and run none, so this waits until it is needed."""
        found = parts(self.program, (0, len(self.first_steps), len(self.program.steps)))
        return [
            [part for part in found if (min(part.writes) >= self._first_results) == is_later] for is_later in (0, 1)
        ]

    @functools.cached_property
    def handed_over(self) -> list[int]:
        """What the second half needs of the first's results."""
        later = [source for part in self.halves[1] for source in part.reads] + self.outputs
        return sorted({source for source in later if 0 <= source < self._first_results})

    def specs_of(self, sources: Sequence[int]) -> list[Spec]:
        results = [spec for step in self.program.steps for spec in step[0].outputs]
        return [results[source] if source >= 0 else self.program.inputs[~source] for source in sources]

    def run(
        self, half: int, seed: Any, arrays: Sequence[Any], earlier: Mapping[int, Any], wanted: Sequence[int]
    ) -> Any:
        """The `wanted` values, from the first arguments and the results that are known. `seed` is two 32-bit words."""

        def function(seed: Any, *given: Any) -> list[Any]:
            known = {source: jnp.asarray(array) for source, array in self.constants.items()}
            known[self.seed] = (seed[0].astype(np.int64) << 32) | seed[1].astype(np.int64)
            sources = [*earlier, *self.arguments][: len(given)]
            for source, spec, array in zip(sources, self.specs_of(sources), given, strict=True):
                known[source] = jax.lax.convert_element_type(array, spec.dtype._numpy)
            for part in self.halves[half]:
                known.update(zip(part.writes, self._results(part, known), strict=True))
            return [known[source] for source in wanted]

        return in_64_bit_mode(function, [seed, *earlier.values(), *arrays])

    def _results(self, part: Part, known: Mapping[int, Any]) -> list[Any]:
        scalars = [jnp.asarray(self.scalars[place]) for place in part.scalars]
        return evaluate(part.program, [known[source] for source in part.reads], scalars, strict.apply)


def _constant(number: Any, spec: Spec) -> np.ndarray[Any, Any]:
    with np.errstate(over="ignore"):
        return np.asarray(number, spec.dtype._numpy)


def _older_tensors(recording: Recording) -> dict[int, np.ndarray[Any, Any]]:
    """The tensors that the function used without being given them become constants."""
    for _, result in recording.written_storages:
        deed = "changes a tensor that is neither a parameter nor a buffer. Register it with register_buffer"
        raise recording.capture.refusal(deed, recording.line_of(result.source))
    storages: list[Any] = [(place, reference(), layout) for place, reference, layout in recording.storages]
    return {~place: np.array(storage.read(layout, 0).numpy()) for place, storage, layout in storages}
