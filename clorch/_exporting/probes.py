"""Records a module at chosen sizes. A recording computes nothing, so many can be compared."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._core.settings.execution import executor
from clorch._core.tensor.base import Tensor
from clorch._exporting.dimensions import Request
from clorch._exporting.graphs import Graph, checks_so_far
from clorch._exporting.modules import Lender
from clorch._runtime.ir import outlines
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.layout import layout_of, spec_of
from clorch._runtime.ir.program import last_readers
from clorch._runtime.memory.window_axes import WindowFunction, one_run, shortest_runs, stays_within
from clorch._runtime.record.capture import CaptureError
from clorch.autograd.grad_mode import no_grad
from clorch.nn.modules.module import Module
from clorch.utils import _pytree

# Views make these or not as sizes happen to fall, so they say nothing of the user's code.
WINDOWS = ("read_window", "write_window", "place_window")
PLAIN = (type(None), bool, int, float, str)


class Step(NamedTuple):
    kernel: Kernel
    # A source as a program numbers it, or a number as a 0-d array.
    operands: list[int | np.ndarray[Any, Any]]
    first_result: int
    line: str


class Subject:
    """A module and an example of its call."""

    def __init__(self, module: Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.lender = Lender(module)
        self.state = self.lender.state
        self.leaves, self.structure = _pytree.tree_flatten((tuple(args), dict(kwargs)))
        self.examples = [leaf for leaf in self.leaves if isinstance(leaf, Tensor)]
        _require_plain(self.leaves, "is given")
        if odd := [name for name, each in self.state.items() if each.is_meta or each.is_sparse]:
            raise TypeError(f"Exporting needs dense tensors with data, but {odd[0]} is not one")


def _require_plain(leaves: Sequence[Any], verb: str) -> None:
    for leaf in leaves:
        if not isinstance(leaf, (Tensor, *PLAIN)):
            raise RuntimeError(
                f"The model {verb} a {type(leaf).__name__}, which cannot be exported. "
                "Leave it out, as use_cache=False does in transformers, or register it with torch.utils._pytree"
            )


def _along_axes(kernel: Kernel, offset: Any) -> Kernel:
    """A window's kernel in the form that holds at other sizes, which only an accelerator's has from the start."""
    is_read = kernel.op == "read_window"
    whole, part = (kernel.inputs[0], kernel.outputs[0]) if is_read else (kernel.outputs[0], kernel.inputs[-2])
    if whole.dtype is not part.dtype:
        return kernel
    home, window = layout_of(whole, kernel.statics["home"]), layout_of(part, kernel.statics["window"])
    runs = shortest_runs(home, window)
    if not stays_within(runs, home, window, int(offset)):
        runs = one_run(home, window)
    function = WindowFunction(kernel.function, kernel.op, home, window, runs)
    return Kernel(kernel.op, kernel.statics, function, kernel.inputs, kernel.outputs, kernel.device, portable=True)


class Probe:
    """The graph takes the state and then the call's tensors, and gives the results, updates and checks."""

    def __init__(self, subject: Subject, request: Request, values: Mapping[str, int]) -> None:
        self.subject, self.values = subject, dict(values)
        specs = [each._layout.spec for each in subject.state.values()]
        for example, shape in zip(subject.examples, request.at(values), strict=True):
            specs.append(spec_of(shape, example.dtype, example.device))
        # Otherwise a small op on constants, such as `arange(n)`, would run at once and leave only its result.
        unfolded = executor("hot") if request.symbols else contextlib.nullcontext()
        with subject.lender.borrowed(), no_grad(), unfolded:
            self.graph = Graph(self._on_tensors, specs)

    def _on_tensors(self, tensors: list[Tensor]) -> list[Tensor]:
        subject, before = self.subject, [tensor._storage.value for tensor in tensors]
        subject.lender.hold(dict(zip(subject.state, tensors, strict=False)))
        arguments = tensors[len(subject.state) :]
        given = iter(arguments)
        leaves = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in subject.leaves]
        args, kwargs = _pytree.tree_unflatten(leaves, subject.structure)
        leaves, self.result_structure = _pytree.tree_flatten(subject.lender.module(*args, **kwargs))
        _require_plain(leaves, "returns")
        self.result_leaves = [Tensor if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        held = subject.lender.held()
        updates: dict[int, Any] = {}
        for index, now in enumerate([*map(held.get, subject.state), *arguments]):
            if now is None or now.shape != tensors[index].shape:
                raise CaptureError(f"This model cannot be exported. It changes the shape of {[*subject.state][index]}")
            if now._storage.value is not before[index] or now is not tensors[index]:
                updates[index] = now.to(tensors[index].dtype)
        self.updated = list(updates)
        checks = checks_so_far()
        self.checks = [check for _, check in checks]
        return [
            *(leaf for leaf in leaves if isinstance(leaf, Tensor)),
            *updates.values(),
            *(each for each, _ in checks),
        ]

    @functools.cached_property
    def steps(self) -> list[Step]:
        """Those that the outputs depend on."""
        graph, found, slot = self.graph, [], 0
        scalars, needed = iter(graph.scalars), last_readers(graph.program)[1]
        for (kernel, *sources), line, is_needed in zip(graph.program.steps, graph.lines, needed, strict=False):
            operands = [next(scalars) if source is None else source for source in sources]
            if is_needed:
                found.append(
                    Step(_along_axes(kernel, operands[-1]) if kernel.op in WINDOWS else kernel, operands, slot, line)
                )
            slot += len(kernel.outputs)
        return found

    @functools.cached_property
    def forms(self) -> list[Any]:
        """Equal for probes that differ only in sizes and in numbers."""

        def form(step: Step) -> Any:
            sources = [each if type(each) is int else None for each in step.operands]
            return outlines.outline(step.kernel).form.parts, sources

        return [*map(form, self.steps), (self.graph.outputs, self.result_leaves, self.updated)]

    @property
    def lines(self) -> list[tuple[str, str]]:
        return [(step.kernel.op, step.line) for step in self.steps if step.kernel.op not in WINDOWS]

    def line_at(self, index: int) -> str:
        return self.steps[min(index, len(self.steps) - 1)].line if self.steps else ""
