"""Tensors as text, laid out as PyTorch lays them out."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from clorch._core.dispatch.define import method
from clorch._core.tensor.base import Tensor
from clorch._core.transforms import tangents
from clorch._runtime.ir import dtypes, half_complex
from clorch._runtime.system.naming import package_of

__all__ = ["set_printoptions"]

_Elements = np.ndarray[Any, Any]


@dataclasses.dataclass(frozen=True)
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None
    shape_and_dtype: bool = False


_PROFILES = {"default": _Options(), "short": _Options(precision=2, edgeitems=2), "full": _Options(threshold=math.inf)}
_options = _PROFILES["default"]


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
    *,
    shape_and_dtype: bool | None = None,
) -> None:
    """Change how tensors print. `profile` resets every option, and the other arguments then override it.

    An option left at None keeps its value, except `sci_mode`, for which None means to decide from the data.
    `shape_and_dtype`, which PyTorch lacks, adds `size=` and `dtype=` to every tensor.
    """
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"profile must be one of {', '.join(_PROFILES)}, not {profile!r}")
    for name, count in (("precision", precision), ("edgeitems", edgeitems)):
        if count is not None and (not isinstance(count, int | np.integer) or count < 0):
            raise ValueError(f"{name} must be a non-negative integer, not {count!r}")
    given: dict[str, Any] = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
        "shape_and_dtype": shape_and_dtype,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    _options = dataclasses.replace(_options if profile is None else _PROFILES[profile], sci_mode=sci_mode, **changes)


class _RealColumn:
    """One notation and one width for a set of real numbers."""

    def __init__(self, elements: _Elements) -> None:
        self.notation, self.point = "", ""
        if elements.dtype.kind == "f":
            # Zeros, infinities and NaNs have no say, though they may then overflow the width.
            elements = elements[np.isfinite(elements) & (elements != 0)]
            self._choose_notation(np.abs(elements))
        self.width = max((len(self._text(number)) for number in elements.ravel().tolist()), default=1)

    def _choose_notation(self, magnitudes: _Elements) -> None:
        scientific = False
        if magnitudes.size:
            least, most = magnitudes.min().item(), magnitudes.max().item()
            spread_out = most / least > 1000 or most > 1e8 or least < 1e-4
            scientific = spread_out if _options.sci_mode is None else _options.sci_mode
        if scientific:
            self.notation = f".{_options.precision}e"
        elif (magnitudes == np.trunc(magnitudes)).all():
            self.notation, self.point = ".0f", "."
        else:
            self.notation = f".{_options.precision}f"

    def _text(self, number: float) -> str:
        return format(number, self.notation) + (self.point if math.isfinite(number) else "")

    def cell(self, number: Any) -> str:
        return self._text(number).rjust(self.width)


class _ComplexColumn:
    def __init__(self, elements: _Elements) -> None:
        self.real, self.imaginary = _RealColumn(elements.real), _RealColumn(elements.imag)
        self.width = self.real.width + self.imaginary.width + 1

    def cell(self, number: Any) -> str:
        imaginary = self.imaginary.cell(number.imag).lstrip()
        return f"{self.real.cell(number.real)}{'' if imaginary.startswith('-') else '+'}{imaginary}j"


class _Table:
    """The elements that are shown. Along each dimension that is `elided`, only the two edges remain."""

    def __init__(self, tensor: Tensor) -> None:
        layout, edge = tensor._layout, _options.edgeitems
        self.elided = [layout.spec.size > _options.threshold and size > 2 * edge for size in layout.shape]
        # A window on the edges alone, so that an accelerator sends no more.
        shape, axes = [], []
        for size, step, is_elided in zip(layout.shape, layout.strides, self.elided, strict=True):
            shape.append(2 * edge if is_elided else size)
            axes += [(2, (size - edge) * step), (edge, step)] if is_elided else [(size, step)]
        window = layout.restrided(*zip(*axes, strict=True)).with_flip(layout.flipped) if any(self.elided) else layout
        elements = np.asarray(tensor._storage.peek(window, tensor._offset)).reshape(shape)
        if layout.dtype is dtypes.complex32:
            elements = half_complex.unpacked(elements)
        self.shown = elements.astype(np.float64) if dtypes.of(elements).is_floating_point else elements
        deciding = self.shown
        if dtypes.of(elements) is dtypes.float8_e8m0fnu:  # It has no zero, and its least value stands for one.
            deciding = np.where(deciding == 2.0**-127, 0.0, deciding)
        self.column = _ComplexColumn(deciding) if elements.dtype.kind == "c" else _RealColumn(deciding)

    def text(self, indent: int) -> str:
        return self._block(self.shown, indent) if self.shown.ndim else self.column.cell(self.shown.item())

    def _block(self, block: _Elements, indent: int) -> str:
        if block.ndim == 1:
            parts = self._wrapped_lines(block, indent)
        else:
            parts = [self._block(inner, indent + 1) for inner in block]
            if self.elided[-block.ndim]:
                parts.insert(_options.edgeitems, "...")
        separator = "," + "\n" * max(1, block.ndim - 1) + " " * (indent + 1)
        return f"[{separator.join(parts)}]"

    def _wrapped_lines(self, row: _Elements, indent: int) -> list[str]:
        cells = [self.column.cell(number) for number in row.tolist()]
        if self.elided[-1]:
            cells.insert(_options.edgeitems, " ..." if cells else "...")
        count = max(1, int(min(len(cells), (_options.linewidth - indent) / (self.column.width + 2))))
        return [", ".join(cells[start : start + count]) for start in range(0, len(cells), count)]


def _facts(tensor: Tensor, shows_elements: bool) -> list[str]:
    """What follows the elements: whatever a reader could not infer from them."""
    facts = [] if tensor.is_cpu else [f"device='{tensor.device}'"]
    implied = [dtypes.default]
    if shows_elements:
        implied += [dtypes.int64, dtypes.bool, dtypes.widened(dtypes.default.to_complex())]
    shape_is_plain = _options.edgeitems > 0 if shows_elements else tensor.ndim == 1 and not tensor.is_meta
    if _options.shape_and_dtype or not shape_is_plain:
        facts.append(f"size={tuple(tensor.shape)}")
    if _options.shape_and_dtype or tensor.dtype not in implied:
        facts.append(f"dtype={tensor.dtype}")
    if tensor.requires_grad and tensor._history_is_lost:
        facts.append("grad_fn=<Invalid>")
    elif tensor.grad_fn is not None:
        facts.append(f"grad_fn=<{type(tensor.grad_fn).__name__}>")
    elif tensor.requires_grad:
        facts.append("requires_grad=True")
    for level in tangents.each_level():
        if (tangent := tangents.tangent_of(tensor, level)) is not None:
            facts.append(f"tangent={tangent}")
    return facts


def _with_facts(text: str, facts: list[str], indent: int) -> str:
    # PyTorch counts the last line of the elements two columns wider than it is.
    used = len(text.rpartition("\n")[2]) + 2
    for fact in facts:
        used += len(", ") + len(fact)
        if used > _options.linewidth:
            text, used = f"{text},\n{' ' * indent}{fact}", indent + len(fact)
        else:
            text = f"{text}, {fact}"
    return text


def _is_parameter_class(kind: type) -> bool:
    """Told by name, since `nn` is a layer above this one."""
    return kind.__name__ == "Parameter" and package_of(kind.__module__) == "clorch"


@method
def __repr__(self: Tensor, *, tensor_contents: str | None = None) -> str:
    kind = type(self)
    plain = kind is Tensor or _is_parameter_class(kind)
    opening = "tensor(" if plain else f"{kind.__name__}("
    shows_elements = self.numel() > 0 and not self.is_meta
    if tensor_contents is None and shows_elements:
        tensor_contents = _Table(self).text(len(opening))
    elif tensor_contents is None:
        tensor_contents = "..." if self.is_meta else "[]"
    text = _with_facts(opening + tensor_contents, _facts(self, shows_elements), len(opening)) + ")"
    is_parameter = any(map(_is_parameter_class, kind.__mro__)) or getattr(self, "_is_param", False)
    return f"Parameter({text})" if is_parameter and not plain else text


@method
def __format__(self: Tensor, format_spec: str) -> str:
    if type(self) is Tensor and self.ndim == 0 and not self.is_meta:
        return format(self.item(), format_spec)
    return object.__format__(self, format_spec)
