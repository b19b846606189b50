"""A capture: a segment that never runs. It records a function's work on placeholders, so that it can be repeated."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from clorch._runtime.execute.policy import Cut
from clorch._runtime.ir.bounds import OF_FIRST
from clorch._runtime.ir.devices import CPU, device
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.layout import Spec, spec_of
from clorch._runtime.memory.value import Value
from clorch._runtime.observe.callsite import user_line
from clorch._runtime.record import segment
from clorch._runtime.record.threads import Recorder, this_thread, transformed_by


class CaptureError(RuntimeError):
    """A function does something that could not be repeated without running its Python."""

    __module__ = "clorch.jit"


class Effect(NamedTuple):
    """Work for the host at each run. `function` returns a number or an array for each of the inputs at `places`."""

    function: Callable[[], Sequence[Any] | None]
    places: tuple[int, ...]


class Watch:
    """Objects that the recording depends on. It may be repeated only while `look` finds the same ones."""

    def __init__(self, subject: str, look: Callable[[], Iterable[Any]]) -> None:
        self.subject, self.look, self.seen = subject, look, list(look())

    def holds(self) -> bool:
        found = list(self.look())
        return len(found) == len(self.seen) and all(map(operator.is_, found, self.seen))


@dataclasses.dataclass
class Purity:
    """For a capture that is to become a pure function. It has no effects, and its draws all follow from one input."""

    stream: Any
    seed: Value
    # How many steps its forward pass has, if a backward pass follows.
    cut: int | None = None


class Capture(segment.Segment, Recorder):
    # Whether it is that of a CUDA graph.
    is_graph = False
    subject = "clorch.jit cannot capture this function"
    purity: Purity | None = None

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.effects: list[Effect] = []
        self.watches: list[Watch] = []
        self.optimizers: list[Any] = []
        # What takes the reads and writes of older tensors' `grad`.
        self.gradients: Any = None
        # Storages made during the capture, and a twin for each older one, which takes its reads and writes.
        self.born: weakref.WeakSet[Any] = weakref.WeakSet()
        self.twins: dict[Any, tuple[Any, Value]] = {}
        self.failure: CaptureError | None = None

    def before_step(self) -> Capture:
        self.lines.append(user_line())
        return self

    def note_birth(self, storage: Any) -> None:
        if current() is self:
            self.born.add(storage)

    def placeholder(self, spec: Spec) -> Value:
        value = Value(spec, None, self, ~len(self.inputs))
        self.inputs[value] = ~len(self.inputs)
        return value

    def moved(self, value: Value, place: device) -> Value:
        return segment.record(_mover(value.spec, place), [value])[0]

    def run(self, cut: Cut = Cut.READ) -> None:
        raise self.refusal(
            "reads a tensor's value, as item(), tolist(), print, `if tensor`, a mask index and nonzero do. "
            "Return the tensor and read it outside, or use torch.where"
        )

    def refusal(self, deed: str, line: str | None = None) -> CaptureError:
        subject = "A CUDA graph cannot capture this block" if self.is_graph else self.subject
        self.failure = CaptureError(f"{subject}. At\n{line or user_line()}\nit {deed}")
        return self.failure

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        segment.flush()
        with transformed_by(self):
            yield
        if self.failure is not None:  # The function caught it, and went another way than it will with real values.
            raise self.failure


@functools.lru_cache(1024)
def _mover(spec: Spec, place: device) -> Kernel:
    moved = spec_of(spec.shape, spec.dtype, place)
    return Kernel("move", {}, lambda array: [array], [spec], [moved], place, portable=place is CPU, bounds=OF_FIRST)


def current() -> Capture | None:
    found: Capture | None = this_thread().capture
    return found


def purity() -> Purity | None:
    found = current()
    return None if found is None else found.purity


def at_each_run(function: Callable[[], Sequence[Any] | None], specs: Sequence[Spec] = ()) -> list[Value]:
    """Have the present capture call `function` whenever it is run, and return placeholders for its results."""
    capture = current()
    assert capture is not None
    if capture.purity is not None:
        raise capture.refusal("changes something besides its tensors, such as a seed or a scheduler")
    values = [capture.placeholder(spec) for spec in specs]
    capture.effects.append(Effect(function, tuple(~capture.inputs[value] for value in values)))
    return values


def on_host(function: Callable[[], None]) -> None:
    """Call `function` now, or at each run of the present capture."""
    if current() is None:
        function()
    else:
        at_each_run(function)


def refuse(deed: str) -> None:
    capture = current()
    if capture is not None:
        raise capture.refusal(deed)
