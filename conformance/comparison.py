"""Finds the differences between what PyTorch and clorch did in one trial."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from conformance import invariants, referee
from conformance.portable import Array, Window, leaves, mapped
from conformance.records import Case, Recording, Trial
from conformance.referee import Ruling
from conformance.snapshots import Raised, Snapshot
from conformance.suites import probe_of
from conformance.trials import DRAWS

_ALIASING = ("shares storage with input", "input after the call")
_DERIVATIVES = ("gradient", "second derivative", "derivative by grad_output")
# The two-sample Kolmogorov-Smirnov bound that equal distributions exceed once in a million times.
_LARGEST_DISTANCE = math.sqrt(-math.log(1e-6 / 2) / DRAWS)


class Difference(NamedTuple):
    check: str
    message: str
    ruling: Ruling = Ruling.FAULT


class _Finding(NamedTuple):
    aspect: str
    message: str
    ruling: Ruling = Ruling.FAULT


class _Numbers(NamedTuple):
    where: str
    ours: Array
    theirs: Array
    dtype: str


def differences(
    recording: Recording,
    case: Case,
    trial: Trial,
    ours: Any,
    *,
    same_stream: bool,
    in_double_precision: Callable[[], Any] = lambda: None,
) -> list[Difference]:
    """`in_double_precision` gives the referee's observation. It is called only if numbers alone differ."""
    theirs, checks = case.expected[trial], probe_of(recording, trial).checks
    if isinstance(theirs, Raised):
        if isinstance(ours, Raised) and theirs.types[0] in ours.types:
            return []
        happened = f"raised {ours}" if isinstance(ours, Raised) else "raised nothing"
        return [Difference(checks[0], f"{happened}, but PyTorch raises {theirs}")]
    if isinstance(ours, Raised):
        return [Difference(check, f"raised {ours}") for check in checks]
    comparison = _Comparison(recording, case, same_stream or not case.random, in_double_precision)
    found = []
    for key in theirs:
        for aspect, message, ruling in comparison.of(key, ours[key], theirs[key]):
            if key in _ALIASING:
                found.append(Difference("aliasing", message, ruling))
            elif key in checks and aspect != "strides":
                found.append(Difference(key, message, ruling))
            elif aspect in checks:
                found.append(Difference(aspect, message, ruling))
            elif aspect != "strides":
                found.append(Difference(checks[0], message, ruling))
            if aspect == "shapes" and key == "result" and "values" in checks:
                found.append(Difference("values", message))
    return found


@dataclass
class _Comparison:
    recording: Recording
    case: Case
    reproducible: bool
    in_double_precision: Callable[[], Any]

    def of(self, key: str, ours: Any, theirs: Any) -> Iterator[_Finding]:
        outline = [_Finding(*each) for each in _outline(key, ours, theirs, self._tolerance("float"))]
        yield from outline
        aspects = {finding.aspect for finding in outline}
        if "shapes" in aspects or (self.recording.name in invariants.UNINITIALIZED and key == "result"):
            return
        if key == "draws":
            yield from (_Finding(*each) for each in _distribution(ours.values, theirs.values))
        elif self.reproducible:
            yield from self._values(key, ours, theirs, refereed=aspects <= {"strides"})

    def _values(self, key: str, ours: Any, theirs: Any, *, refereed: bool) -> Iterator[_Finding]:
        try:
            compared = self._numbers(key, ours, theirs)
        except (IndexError, ValueError) as error:
            yield _Finding("values", f"the result cannot be a right answer: {error}")
            return
        for where, mine, expected, dtype in compared:
            tolerance = self._tolerance(dtype)
            if message := _mismatch(mine, expected, *tolerance):
                exact = self._exact(key, theirs).get(where) if refereed else None
                ruling = Ruling.FAULT if exact is None else referee.ruling(mine, expected, exact, *tolerance)
                yield _Finding("values", f"{where}: {message}", ruling)

    def _exact(self, key: str, theirs: Any) -> dict[str, Array]:
        observed = self.in_double_precision()
        if observed is None or any(aspect == "shapes" for aspect, _ in _outline(key, observed[key], theirs, (0, 0))):
            return {}
        return {numbers.where: numbers.ours for numbers in self._numbers(key, observed[key], theirs)}

    def _numbers(self, key: str, ours: Any, theirs: Any) -> list[_Numbers]:
        """The arrays to compare: the tensors' elements or, where those are not unique, what they must satisfy."""
        name, pairs = self.recording.name, list(_tensor_pairs(key, ours, theirs))
        arrays = [(where, mine.values, expected.values, expected.dtype) for where, mine, expected in pairs]
        if pairs and key == "result" and name in invariants.INVARIANTS:
            expected, found = self._facts([each[2] for each in arrays]), self._facts([each[1] for each in arrays])
            arrays = [(fact, found[fact], expected[fact], pairs[0][2].dtype) for fact in expected]
        elif pairs and name in invariants.TIES and key in _DERIVATIVES:
            arrays = self._without_ties(key, arrays)
        return [_Numbers(where, np.asarray(mine), np.asarray(other), dtype) for where, mine, other, dtype in arrays]

    def _without_ties(self, key: str, arrays: list[Any]) -> list[Any]:
        source = self.case.args[0].array()
        if key == "derivative by grad_output":  # This is the weight of whichever tied element was chosen.
            return arrays if np.unique(source).size == source.size else []
        where, ours, theirs, dtype = arrays[0]
        ours, theirs = (invariants.pooled_over_ties(gradient, source) for gradient in (ours, theirs))
        return [(f"{where}, averaged over ties", ours, theirs, dtype)]

    def _facts(self, result: list[Array]) -> invariants.Facts:
        def plain(leaf: Any) -> Any:
            return invariants.widened(leaf.array()) if isinstance(leaf, Window) else leaf

        args, kwargs = mapped(plain, (self.case.args, self.case.kwargs))
        return invariants.INVARIANTS[self.recording.name](list(map(invariants.widened, result)), *args, **kwargs)

    def _tolerance(self, dtype: str) -> tuple[float, float]:
        return self.recording.tolerances.get(dtype, (0.0, 0.0))


def _outline(where: str, ours: Any, theirs: Any, float_tolerance: tuple[float, float]) -> Iterator[tuple[str, str]]:
    """Differences in everything but the elements of tensors."""

    def differs(what: str, mine: Any, expected: Any) -> str:
        return f"{where}{what} is {mine}, but PyTorch's is {expected}"

    if isinstance(theirs, list | tuple):
        if not isinstance(ours, list | tuple) or len(ours) != len(theirs):
            yield "shapes", differs("", _kind(ours), _kind(theirs))
            return
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from _outline(f"{where}[{index}]", *pair, float_tolerance)
    elif isinstance(ours, dict) and isinstance(theirs, dict):
        if ours.keys() != theirs.keys():
            lacking, extra = [key for key in theirs if key not in ours], [key for key in ours if key not in theirs]
            yield "shapes", f"{where} lacks PyTorch's keys {lacking} and adds {extra}"
            return
        for key in theirs:
            yield from _outline(f"{where}[{key!r}]", ours[key], theirs[key], float_tolerance)
    elif isinstance(ours, Snapshot) and isinstance(theirs, Snapshot):
        if ours.shape != theirs.shape:
            yield "shapes", differs(": shape", ours.shape, theirs.shape)
        elif ours.placement != theirs.placement:
            yield "shapes", differs("", ours.placement, theirs.placement)
        elif _significant_strides(ours) != _significant_strides(theirs):
            yield "strides", differs(f" of shape {ours.shape}: stride()", ours.strides, theirs.strides)
        if ours.dtype != theirs.dtype:
            yield "dtypes", differs(": dtype", ours.dtype, theirs.dtype)
    elif type(ours) is not type(theirs) and leaves([ours, theirs], Snapshot):
        yield "shapes", differs("", _kind(ours), _kind(theirs))
    elif not _equal(ours, theirs, float_tolerance):
        yield "shapes" if where == "container" else "values", differs("", repr(ours), repr(theirs))


def _equal(ours: Any, theirs: Any, float_tolerance: tuple[float, float]) -> bool:
    if type(ours) is not type(theirs):
        return False
    if isinstance(theirs, float) and ours != theirs:
        return bool(np.isclose(ours, theirs, *float_tolerance, equal_nan=True))
    return bool(ours == theirs or repr(ours) == repr(theirs))


def _kind(thing: Any) -> str:
    if isinstance(thing, list | tuple):
        return f"a sequence of {len(thing)}"
    return "a tensor" if isinstance(thing, Snapshot) else repr(thing)


def _significant_strides(tensor: Snapshot) -> list[int]:
    """A stride that no index ever multiplies is arbitrary, and PyTorch's own tests ignore it too."""
    if tensor.strides is None or 0 in tensor.shape:
        return []
    return [stride for stride, length in zip(tensor.strides, tensor.shape, strict=True) if length > 1]


def _tensor_pairs(where: str, ours: Any, theirs: Any) -> Iterator[tuple[str, Snapshot, Snapshot]]:
    if isinstance(theirs, list | tuple):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from _tensor_pairs(f"{where}[{index}]", *pair)
    elif isinstance(theirs, dict):
        for key in theirs:
            yield from _tensor_pairs(f"{where}[{key!r}]", ours[key], theirs[key])
    elif isinstance(theirs, Snapshot) and theirs.values is not None:
        yield where, ours, theirs


def _mismatch(ours: Array, theirs: Array, rtol: float, atol: float) -> str | None:
    with np.errstate(all="ignore"):
        if theirs.dtype.kind in "fc":
            wrong = ~np.isclose(invariants.widened(ours), invariants.widened(theirs), rtol, atol, equal_nan=True)
        else:
            wrong, rtol, atol = ours != theirs, 0, 0
        if not wrong.any():
            return None
        gaps = np.nan_to_num(abs(ours.astype(complex) - theirs.astype(complex)), nan=np.inf)
    worst = tuple(map(int, np.unravel_index(np.where(wrong, gaps, -1).argmax(), wrong.shape)))
    return (
        f"{wrong.sum()} of {wrong.size} elements differ (rtol {rtol:g}, atol {atol:g}). "
        f"At {list(worst)}: {ours[worst]!s}, but PyTorch has {theirs[worst]!s}"
    )


def _distribution(ours: Array, theirs: Array) -> Iterator[tuple[str, str]]:
    """Elements of one draw may depend on each other, so each statistic takes one number from each draw."""

    def statistics(draws: Array) -> dict[str, Array]:
        rows = invariants.widened(draws).real.reshape(DRAWS, -1)
        return {"first element": rows[:, 0], "mean": rows.mean(1), "spread": rows.std(1)}

    found = statistics(ours)
    for name, expected in statistics(theirs).items():
        both = np.sort(found[name]), np.sort(expected)
        points = np.concatenate(both)
        points = points + 1e-4 * abs(points) + 1e-6  # So that rounding does not split a value that many draws share.
        distance = abs(np.searchsorted(both[0], points) - np.searchsorted(both[1], points)).max() / DRAWS
        if distance > _LARGEST_DISTANCE:
            yield "values", f"the {name} of {DRAWS} draws has another distribution (distance {distance:.2f})"
