"""From a module, an example and the sizes that are to vary, to a model and the ranges over which it holds.

The module is recorded at several sizes near the example's, which gives the formulas. They are then tried at far sizes,
and wherever a comparison in the user's code would go the other way.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from clorch._exporting.comparisons import Watch
from clorch._exporting.dimensions import Request, Symbol, UserError, request_of
from clorch._exporting.generalizing import General, NeedsFixedSize
from clorch._exporting.models import Model, Range
from clorch._exporting.probes import Probe, Subject
from clorch._runtime.ir import sizes
from clorch._runtime.memory.exhaustion import OutOfMemoryError
from clorch.nn.modules.module import Module

_FEWEST_PROBES, _MOST_ATTEMPTS = 6, 60
_LARGEST_PROBE = 1 << 14


class Limit(NamedTuple):
    """The model would do other work than the module, at this line, if the symbol were outside `kept`."""

    symbol: Symbol
    kept: Range
    line: str

    def __str__(self) -> str:
        most = "any size" if self.kept.most is None else self.kept.most
        span = f"from {self.kept.least} to {most}"
        return f"The model holds only while {self.symbol.label} is {span}, because of\n{self.line}"


class Traced(NamedTuple):
    model: Model
    subject: Subject
    request: Request
    limits: list[Limit]


def traced(module: Module, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any = None) -> Traced:
    subject, request = Subject(module, args, kwargs), request_of(module.forward, args, kwargs, dynamic_shapes)
    example = Probe(subject, request, _examples(request))  # What fails here is no matter of sizes.
    request = _with_free_symbols(subject, request)
    if not request.symbols:
        return Traced(General(request, [example], {}).model, subject, request, [])
    failures = []
    for side in (0, 1, -1):  # A threshold near the example spoils the probes on one side of it.
        try:
            search = _Search(subject, request, side)
        except NeedsFixedSize as error:
            failures.append(error)
        else:
            return Traced(search.general.model, subject, request, search.limits)
    labels = ", ".join(symbol.label for symbol in request.symbols.values())
    raise UserError(f"The model cannot be exported for every {labels}. At\n{failures[0]}") from failures[0].__cause__


def _examples(request: Request) -> dict[str, int]:
    return {name: symbol.example for name, symbol in request.symbols.items()}


def _attempt(subject: Subject, request: Request, values: Mapping[str, int]) -> Probe | None:
    """None if the module does not take those sizes."""
    with contextlib.suppress(Exception):
        return Probe(subject, request, values)
    return None


def _with_free_symbols(subject: Subject, request: Request) -> Request:
    """A size that has only a hint joins those that it must equal, or with `Dim.AUTO` stays as it is if it must."""

    def is_free(trial: Request, name: str) -> bool:
        sizes = itertools.islice(_near(trial.symbols[name], random.Random(0)), 4)
        return any(_attempt(subject, trial, _examples(trial) | {name: size}) for size in sizes)

    for name in list(request.symbols):
        symbol = request.symbols.get(name)
        if symbol is None or is_free(request, name):
            continue
        peers = [key for key, each in request.symbols.items() if key != name and each.example == symbol.example]
        peers = [key for key in peers if not request.symbols[key].is_strict]
        groups = itertools.chain(itertools.combinations(peers, 1), itertools.combinations(peers, 2), [peers])
        trials = (functools.reduce(lambda so_far, key: so_far.with_symbol(key, name), each, request) for each in groups)
        if (joined := next((trial for trial in trials if is_free(trial, name)), None)) is not None:
            request = joined
        elif symbol.may_be_static:
            request = request.with_symbol(name, None)
        else:
            raise UserError(f"{symbol.label} is to be dynamic, but the model takes no other size than {symbol.example}")
    return request


def _near(symbol: Symbol, chance: random.Random, side: int = 0) -> Iterator[int]:
    """Sizes above the example's, below it or both, some of them multiples, for a model that needs divisible ones."""
    least, most, example = max(symbol.limits.least, sizes.SMALLEST), symbol.limits.most, symbol.example
    if most is not None and most - least < _FEWEST_PROBES:  # Too few to show a formula.
        least, most = sizes.SMALLEST, None
    spread: Sequence[int] = range(
        max(least, example // 2), min(most or _LARGEST_PROBE + 2 * example, max(2 * example, 24)) + 1
    )
    spread = [size for size in spread if (size - example) * side >= 0 and size != example] or spread
    unit = min(example & -example, max(example // 8, 1)) or 1
    unit &= -unit
    pools = [[size for size in spread if size % step == 0] for step in (unit, 1)]
    pools += [[size for size in pool if size < example] for pool in pools]
    for pool in itertools.cycle([pool for pool in pools if pool]):
        yield chance.choice(pool)


class _Search:
    def __init__(self, subject: Subject, request: Request, side: int) -> None:
        self.subject, self.request, self.side = subject, request, side
        self.limits: list[Limit] = []
        self.ranges = {name: symbol.limits for name, symbol in request.symbols.items()}
        alike, others = self._probes()
        self.general = self._general(alike)
        self.base = _examples(request) | {
            name: n for name, n in alike[0].values.items() if _examples(request)[name] < 2
        }
        if (line := self._departure({})) is not None:
            raise NeedsFixedSize(f"{line}\nthe example's sizes take another path than others do")
        turns = self._turns(alike)
        turns |= {
            (name, size): "" for probe in others for name, size in probe.values.items() if (name, size) not in turns
        }
        for (name, size), line in turns.items():
            self._try(name, size, line)
        for name in self.ranges:
            self._try_the_ends(name)
        if self.ranges != self.general.model.ranges:
            self.general = General(request, alike, self.ranges)

    def _general(self, probes: Sequence[Probe]) -> General:
        """JAX must be able to prove that a window fits and the like, for which a size may need a lower bound."""
        with contextlib.suppress(NeedsFixedSize):
            return General(self.request, probes, dict(self.ranges))
        wanted = dict(self.ranges)
        for name, (_, most) in wanted.items():
            smallest = min(self.request.symbols[name].example, *(probe.values[name] for probe in probes))
            self.ranges[name] = Range(max(smallest, sizes.SMALLEST), most)
        found = General(self.request, probes, dict(self.ranges))
        for name, (least, most) in wanted.items():
            for bound in (least, *(2**power for power in range(1, 16) if least < 2**power < self.ranges[name].least)):
                with contextlib.suppress(NeedsFixedSize):
                    found = General(self.request, probes, self.ranges | {name: Range(bound, most)})
                    self.ranges[name] = Range(bound, most)
                    break
        return found

    def _probes(self) -> tuple[list[Probe], list[Probe]]:
        """Enough probes of one form, and those of other forms."""
        chance, groups = random.Random(0), list[list[Probe]]()
        choices = {name: _near(symbol, chance, self.side) for name, symbol in self.request.symbols.items()}
        for _ in range(_MOST_ATTEMPTS):
            values = {name: next(each) for name, each in choices.items()}
            if any(values == probe.values for group in groups for probe in group):
                continue
            if (probe := _attempt(self.subject, self.request, values)) is None:
                continue
            group = next((each for each in groups if each[0].forms == probe.forms), None)
            if group is None:
                groups.append(group := [])
            group.append(probe)
            variety = min(len({each.values[name] for each in group}) for name in values)
            if variety >= _FEWEST_PROBES and (len(groups) == 1 or self._has_the_example(group)):
                return group, [each for other in groups if other is not group for each in other]
        if len(groups) < 2:
            raise NeedsFixedSize("most sizes the model raises an error. Give a range, or a Dim such as 16 * n")
        first, second = groups[0][0], groups[1][0]
        index = next(
            at for at, pair in enumerate(itertools.zip_longest(first.forms, second.forms)) if pair[0] != pair[1]
        )
        raise NeedsFixedSize(
            f"{max(first, second, key=lambda each: len(each.steps)).line_at(index)}\nits ops depend on the size"
        )

    def _has_the_example(self, group: Sequence[Probe]) -> bool:
        """Whether these probes run the lines that the example runs. Sizes of 1 are compared as 2."""
        values = {name: max(size, sizes.SMALLEST) for name, size in _examples(self.request).items()}
        example = _attempt(self.subject, self.request, values)
        return example is None or example.lines == group[0].lines

    def _turns(self, probes: Sequence[Probe]) -> dict[tuple[str, int], str]:
        """A tensor's size is matched to its formula by its value, so this takes the probe in which fewest coincide."""
        known, model = self.general.formulas.known, self.general.model
        specs = [each.spec for node in model.nodes for each in (*node.inputs, *node.outputs)]
        fixed = {size for spec in specs for size in spec.shape if not sizes.is_symbolic(size)}
        index = max(range(len(probes)), key=lambda at: len({samples[at] for samples in known} - fixed))
        formulas = {
            samples[index]: functools.partial(sizes.evaluated, size) for samples, size in reversed(known.items())
        }
        watch = Watch(probes[index].values, formulas)
        with watch.watching():
            Probe(self.subject, self.request, probes[index].values)
        return watch.turns

    def _departure(self, changes: Mapping[str, int], if_refused: str | None = None) -> str | None:
        probe = _attempt(self.subject, self.request, self.base | dict(changes))
        return if_refused if probe is None else self.general.departure(probe)

    def _try(self, name: str, size: int, cause: str, if_refused: str | None = None) -> None:
        """Narrow the range until it leaves out a size at which the model departs from the module."""
        (least, most), good = self.ranges[name], self.base[name]
        if not least <= size <= (most or size) or (line := self._departure({name: size}, if_refused)) is None:
            return
        while abs(size - good) > 1:
            middle = (size + good) // 2
            found = self._departure({name: middle}, if_refused)
            good, size, line = (middle, size, line) if found is None else (good, middle, found)
        self.ranges[name] = Range(least, good) if size > good else Range(good, most)
        if line:
            self.limits.append(Limit(self.request.symbols[name], self.ranges[name], cause or line))

    def _try_the_ends(self, name: str) -> None:
        """Past a size that the module refuses, as a table of positions does, the model would compute nonsense."""
        (least, most), start = self.ranges[name], self.base[name]
        self._try(name, max(least, sizes.SMALLEST), "")
        far = most or start * max(_LARGEST_PROBE // start, 4)
        while far > 4 * start and self._is_too_large_for_memory(name, far):
            far = far // start // 4 * start
        self._try(name, far, "", if_refused="")

    def _is_too_large_for_memory(self, name: str, size: int) -> bool:
        """That is a limit of this machine, and not of the model."""
        try:
            Probe(self.subject, self.request, self.base | {name: size})
        except Exception as error:
            return isinstance(error, OutOfMemoryError | MemoryError)
        return False
