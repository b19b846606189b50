"""Where an accelerator's program runs: on the host while that has cost little, and then compiled, padded if need be."""

from __future__ import annotations

import collections
import threading
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from clorch._runtime.execute import earning, prices
from clorch._runtime.execute.earning import COLD, Course, Padding
from clorch._runtime.host.forms import numpy_form
from clorch._runtime.ir.program import Part, Program, parts
from clorch._runtime.padding import capacities
from clorch._runtime.padding.families import Family, member

# Work borrows the host until that has taken this share of what compiling it would. Training is sure to go on.
_BORROWED_SHARE_OF_PRICE, _BORROWED_TRAINING_STEPS = 0.025, 2
# The host would have to download a program's inputs.
_MOST_BORROWED_BYTES = 1 << 20
# With less, a program is not worth a launch however often it repeats.
_LEAST_PROSPECT = 60
# Two shapes are common, as with the last batch of an epoch. A third suggests that there will be no end to them.
_CHANGES_BEFORE_PADDING = 2
# In microseconds: what padding costs the host for each step, and the device for each element that it adds.
_PADDING_STEP, _PADDING_ELEMENT = 1, 4e-6
_MOST_FAMILIES = 512


class _Known(threading.local):
    def __init__(self) -> None:
        self.families: collections.OrderedDict[Any, Family] = collections.OrderedDict()


_known = _Known()


class _Region(NamedTuple):
    program: Program
    family: Family
    # The true size for each of the family's symbols.
    sizes: list[int]
    repeats: int


def course_of(program: Program, is_training: bool) -> Course:
    """Count one more sighting of `program`."""
    history = earning.history_of(program)
    if history.hot_from is not None:
        return earning.settled_course(program)
    is_trifling = history.estimate.prospect < _LEAST_PROSPECT and not is_training
    if is_trifling and is_small(program) and not _needs_xla(program):
        return COLD
    sighting = _Sighting(is_training)
    course = sighting.course(program, earning.regions_of(program))
    # Padding that has cost as much as a compilation gives way to a program for these very sizes.
    history.missed += sighting.waste
    if all(choice is True for choice in course.choices) or history.missed >= history.estimate.price:
        history.hot_from = 0
    return course


def is_small(program: Program) -> bool:
    estimate = prices.of_program(program)
    return estimate.time < _BORROWED_SHARE_OF_PRICE * estimate.price and not _reads_much(program)


def _reads_much(program: Program) -> bool:
    return sum([spec.nbytes for spec in program.inputs]) > _MOST_BORROWED_BYTES


class _Sighting:
    """The regions of one program get their capacities from one table, so that buffers pass between them as they are."""

    def __init__(self, is_training: bool) -> None:
        self.is_training = is_training
        self.table: dict[int, int] = {}
        self.ordinals: dict[Any, int] = {}
        self.uses_device = self.is_varying = False
        self.waste = 0.0

    def course(self, program: Program, divided: list[Part]) -> Course:
        programs = [part.program for part in divided] or [program]
        regions = self._noted(collections.Counter(programs), {part.program: part.reads for part in divided})
        has_earned = [_has_outgrown_the_host(region, self.is_training) for region in regions]
        self.uses_device |= True in has_earned
        self.is_varying |= any(region.family.changes >= _CHANGES_BEFORE_PADDING for region in regions)
        # Between two launches, a region on the host would make the device wait.
        are_hot = [
            own or (self.uses_device and region.family.sightings > 1)
            for region, own in zip(regions, has_earned, strict=True)
        ]
        self._choose_capacities(
            [region for region, is_hot in zip(regions, are_hot, strict=True) if is_hot and self.is_varying]
        )
        chosen = {
            region.program: is_hot and self._compiled(region) for region, is_hot in zip(regions, are_hot, strict=True)
        }
        return Course([chosen[each] for each in programs], divided)

    def _noted(self, counts: Mapping[Program, int], reads: Mapping[Program, list[int]]) -> list[_Region]:
        members = {program: member(program) for program in counts}
        alike: dict[Any, list[Program]] = {}
        for program, own in members.items():
            alike.setdefault(own.key, []).append(program)
        families = {}
        for key, programs in alike.items():
            # A loop's turns read the same weights. A model's stages may differ only in width, yet each keeps its own.
            are_turns = len(programs) > _CHANGES_BEFORE_PADDING and _share_an_array(programs, reads)
            for place, program in enumerate(programs):
                self.ordinals[key] = self.ordinals.get(key, -1) + (not (are_turns and place))
                family = families[program] = _known.families.get((key, self.ordinals[key])) or Family(members[program])
                earning.remember(_known.families, (key, self.ordinals[key]), family, _MOST_FAMILIES)
                family.note(members[program])
        _spare_the_newcomers(families.values())
        return [
            _Region(each, family, family.true_sizes(members[each]), counts[each]) for each, family in families.items()
        ]

    def _choose_capacities(self, regions: list[_Region]) -> None:
        sizes = {size for region in regions for size in region.sizes}
        if not sizes <= self.table.keys():

            def elements(table: Mapping[int, int]) -> int:
                return sum(
                    region.repeats * region.family.elements(region.program, [*map(table.__getitem__, region.sizes)])
                    for region in regions
                )

            steps = sum(region.repeats * len(region.program.steps) for region in regions)
            self.table = capacities.chosen(sizes, elements, steps) | self.table
            added = elements(self.table) - elements({size: size for size in sizes})
            self.waste += steps * _PADDING_STEP + added * _PADDING_ELEMENT

    def _compiled(self, region: _Region) -> bool | Course | Padding:
        program, family = region.program, region.family
        if not (self.is_varying and family.changes):
            return True
        if (padded := family.padded(program, tuple([self.table[size] for size in region.sizes]))) is not None:
            return Padding(padded, region.sizes)
        if len(program.steps) == 1:
            return not is_small(program)
        cuts = {0, len(program.steps), *family.exact_steps, *[index + 1 for index in family.exact_steps]}
        return self.course(program, parts(program, sorted(cuts)))


def _spare_the_newcomers(families: Collection[Family]) -> None:
    """A piece that only some lengths of a loop leave over would be compiled exactly, and then again."""
    newcomers = [family for family in families if family.sightings == 1]
    varied = [family for family in families if family.changes >= _CHANGES_BEFORE_PADDING] if newcomers else []
    varying = {size for family in varied for size in family.true_sizes(family.latest)}
    for family in newcomers if varying else ():
        family.presume(varying.difference(*[each.fixed_sizes() for each in varied]))


def _share_an_array(programs: list[Program], reads: Mapping[Program, list[int]]) -> bool:
    arrays = [{source for source, spec in zip(reads[each], each.inputs, strict=True) if spec.ndim} for each in programs]
    return bool(set.intersection(*arrays))


def _has_outgrown_the_host(region: _Region, is_training: bool) -> bool:
    estimate = prices.of_program(region.program)
    region.family.borrowed += region.repeats * estimate.time
    is_spent = region.family.borrowed >= _BORROWED_SHARE_OF_PRICE * estimate.price
    is_spent |= is_training and region.family.sightings > _BORROWED_TRAINING_STEPS
    return is_spent or _reads_much(region.program) or _needs_xla(region.program)


def _needs_xla(program: Program) -> bool:
    """Then the host would compile too, and for each size."""
    return any(numpy_form(step[0]) is None for step in program.steps)


def forget() -> None:
    global _known
    _known = _Known()
