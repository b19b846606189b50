"""A plan: everything about an op call that does not depend on the data, worked out once for each kind of call."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from clorch._core.tape.graph import is_differentiable
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.layout import Layout
from clorch._runtime.memory.exhaustion import is_huge, require_room
from clorch._runtime.memory.storage import SMALL_ELEMENTS

# A check of the data, and the operands that it reads.
Check = tuple[Callable[..., None], Sequence[int]]


@dataclasses.dataclass(frozen=True)
class Rule:
    """A hand-written gradient for the operands at `targets`.

    `function(kernel, grads, operands, results)` returns one array for each. Only the operands at `reads` are passed to
    it, and the results only if `reads_results`.
    """

    targets: Sequence[int]
    function: Callable[[Kernel, Sequence[Any], Sequence[Any], Sequence[Any]], Sequence[Any]]
    reads: frozenset[int]
    reads_results: bool


@dataclasses.dataclass(frozen=True)
class Derivative:
    """How to differentiate a kernel. Operands that no rule covers go through `jax.vjp`."""

    node: str
    rules: Sequence[Rule] = ()
    # Operands that never get a gradient.
    constants: frozenset[int] = frozenset()
    # Operands that the kernel is linear in, whose values `jax.vjp` therefore does not need.
    linear_in: frozenset[int] = frozenset()
    # What PyTorch saves, and so must not be overwritten: operands, and whether the results. None means what we hold.
    saves: tuple[frozenset[int], bool] | None = None
    # A subclass of `KernelNode`, for an op whose node must look like several of PyTorch's.
    node_kind: type | None = None
    # Whether the first operand's higher derivatives are zeros where the gradient does not vary with it, and not None.
    flat_gradient: bool = False
    # Gives the operands that each result is a function of, where not every result depends on all.
    sources: Callable[[], Sequence[frozenset[int]]] | None = None


class Plan:
    """The kernel's first outputs become tensors with `layouts`. Any others are residuals, kept for a gradient rule."""

    def __init__(
        self, kernel: Kernel, layouts: Sequence[Layout], derivative: Derivative | None, checks: Sequence[Check] = ()
    ) -> None:
        self.kernel, self.layouts = kernel, list(layouts)
        self.differentiable = [index for index, layout in enumerate(layouts) if is_differentiable(layout.dtype)]
        self.derivative = derivative if self.differentiable else None
        # Whether every operand that requires grad leads to every result.
        self.is_fully_connected = derivative is not None and not derivative.constants and derivative.sources is None
        self.runs_at_once = kernel.device is CPU and _is_best_run_at_once(kernel, bool(checks))
        self.checks: list[Check] = [*checks]
        self.checks += [(partial(require_room, spec), ()) for spec in kernel.outputs if is_huge(spec)]
        # Turns the list of tensors into what the op returns. None stands for the only tensor.
        self.pack: Callable[[list[Any]], Any] | None = None
        # Given the operands as NumPy arrays, makes the first of them the result.
        self.overwrite: Callable[[list[Any]], None] | None = None
        self.recipes: dict[tuple[bool, ...], Any] = {}
        self.latest_recipe: Any = None


def _is_best_run_at_once(kernel: Kernel, has_checks: bool) -> bool:
    if kernel.elements <= 2 * SMALL_ELEMENTS:
        return True
    # Picking a batch by index must not make the whole data set an input of the training step.
    if has_checks and 4 * kernel.outputs[0].size <= kernel.elements:
        return True
    # Index arithmetic stays on the host whatever its size, so that a bad index can be reported at the call.
    floats = [spec for spec in (*kernel.inputs, *kernel.outputs) if spec.ndim and is_differentiable(spec.dtype)]
    return not floats and kernel.outputs[0].ndim > 0
