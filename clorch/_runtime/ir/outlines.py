"""A kernel apart from its sizes, and the same kernel at others."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from clorch._runtime.ir import keys
from clorch._runtime.ir.kernel import Function, Kernel, abstract
from clorch._runtime.ir.layout import Spec
from clorch._runtime.ir.sizes import SMALLEST, Size
from clorch._runtime.system.deferred import jax


class Parameters(NamedTuple):
    """All that decides what a function computes, besides its arrays' types."""

    form: Hashable
    # It takes symbols for these.
    sizes: Sequence[int] = ()
    # Ints that may differ between its kernels, but that it needs to know.
    constants: Sequence[int] = ()


class General(NamedTuple):
    """What a pullback reads of a kernel, with sizes that may be symbols."""

    function: Function
    inputs: Sequence[Spec]
    outputs: Sequence[Spec]


class Resizable:
    """A kernel's function that can be had for other sizes. Compiled classes have these methods without this base."""

    def parameters(self) -> Parameters:
        raise NotImplementedError

    def resized(self, sizes: Iterator[Size], inputs: list[Spec], outputs: list[Spec]) -> tuple[Function, list[Spec]]:
        """The function and its inputs. `sizes` takes the place of those of `parameters`."""
        raise NotImplementedError


class AnySize(Resizable):
    """A function that looks only at its arrays. `form` must decide what it computes."""

    def __init__(self, function: Function, form: Hashable = None) -> None:
        self.function, self.form = function, form

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        return self.function(*arrays)

    def parameters(self) -> Parameters:
        return Parameters(self.form)

    def resized(self, sizes: Iterator[Size], inputs: list[Spec], outputs: list[Spec]) -> tuple[Function, list[Spec]]:
        return self.function, inputs


class Form:
    """Interned, so that it hashes by identity."""

    def __init__(self, parts: Hashable) -> None:
        self.parts = parts

    @functools.cached_property
    def key(self) -> str | None:
        return keys.key_of(self.parts)


_form_of = functools.lru_cache(1 << 13)(Form)


class Outline(NamedTuple):
    """`sizes` are those of the inputs, of the outputs and of the function, less the 0s and 1s, which the form has."""

    form: Form
    sizes: tuple[int, ...]
    constants: tuple[int, ...]


def outline(kernel: Kernel) -> Outline:
    if "outline" not in kernel.derived:
        function: Any = kernel.function
        own = function.parameters() if hasattr(function, "resized") else Parameters(None, (), [hash(kernel)])
        specs = (*kernel.inputs, *kernel.outputs)
        sizes = [*itertools.chain(*[spec.shape for spec in specs]), *own.sizes]
        types = tuple([(spec.dtype, spec.device, spec.ndim) for spec in specs])
        fixed = tuple([size if size < SMALLEST else None for size in sizes])
        form = _form_of((kernel.op, own.form, kernel.device, types, fixed, len(own.constants)))
        kernel.derived["outline"] = Outline(form, tuple([n for n in sizes if n >= SMALLEST]), tuple(own.constants))
    found: Outline = kernel.derived["outline"]
    return found


def replaced(given: Sequence[int], others: Iterator[Size]) -> tuple[Size, ...]:
    """`given`, with the next of `others` for each size that an outline lists."""
    return tuple([size if size < SMALLEST else next(others) for size in given])


def specs_with(kernel: Kernel, sizes: Iterator[Size]) -> tuple[list[Spec], list[Spec]]:
    """The inputs and the outputs. These are not interned."""
    specs = [Spec(replaced(spec.shape, sizes), spec.dtype, spec.device) for spec in (*kernel.inputs, *kernel.outputs)]
    return specs[: len(kernel.inputs)], specs[len(kernel.inputs) :]


def resized(kernel: Kernel, sizes: Iterator[Size]) -> tuple[Function, list[Spec]]:
    """The function and its inputs, with these sizes for those of the outline."""
    function: Any = kernel.function
    inputs, outputs = specs_with(kernel, sizes)
    found: tuple[Function, list[Spec]] = function.resized(
        iter(replaced(function.parameters().sizes, sizes)), inputs, outputs
    )
    return found


def generalized(kernel: Kernel, sizes: Iterator[Size]) -> General:
    """The sizes of its outputs are expressions of those of its inputs."""
    function, inputs = resized(kernel, sizes)
    results = jax.eval_shape(lambda *arrays: function(*arrays), *map(abstract, inputs))
    pairs = zip(results, kernel.outputs, strict=True)
    return General(function, inputs, [Spec(result.shape, spec.dtype, spec.device) for result, spec in pairs])
