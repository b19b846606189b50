"""Runs a program on several devices, whole or region by region, each taking its inputs as the last one divided them."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from clorch._runtime.execute import policy, spread_regions, spreading
from clorch._runtime.ir import devices
from clorch._runtime.ir.program import Part, Program, result_count
from clorch._runtime.system import interrupts
from clorch._runtime.system.deferred import jax

# A larger result that every device has would take long to hand out again.
_MOST_BYTES_SENT_HOME = 16 << 20


class Launchable(Protocol):
    def launch(
        self, inputs: Sequence[Any], scalars: Sequence[Any], delivered: list[Any], may_donate: bool = True
    ) -> None: ...


class Relay:
    """All its regions are compiled before the first one runs, which may overwrite the program's inputs."""

    def __init__(
        self, program: Program, placement: spreading.Placement, prepare: Callable[[Program, spreading.Placement], Any]
    ) -> None:
        self.program, parts = spread_regions.divided(program)
        self.whole = None if parts else prepare(program, placement)
        self.placement, self.device = placement, program.steps[0][0].device
        readers = collections.Counter(source for part in parts for source in part.reads if source < 0)
        self.shared_inputs = [
            source for source, count in readers.items() if count > 1 and program.inputs[~source].device is self.device
        ]
        self.regions: list[tuple[Part, Launchable]] = []
        shardings = {~place: sharding for place, sharding in enumerate(placement.inputs)}
        for part in parts:
            executable = prepare(part.program, placement.with_inputs([shardings[source] for source in part.reads]))
            shardings.update(zip(part.writes, executable.compiled.output_shardings, strict=False))
            self.regions.append((part, executable))

    def launch(
        self, inputs: Sequence[Any], scalars: Sequence[Any], delivered: list[Any], may_donate: bool = True
    ) -> None:
        at_home = {at for at, place in enumerate(self.program.donated) if not spreading.sharding_of(inputs[place])}
        if self.whole is not None:
            self.whole.launch(inputs, scalars, delivered, may_donate)
        else:
            arrays = [None] * result_count(self.program) + [*inputs][::-1]
            for source in self.shared_inputs:  # Each region would otherwise hand it out again.
                arrays[source] = spreading.placed(arrays[source], self.placement.inputs[~source])
            self._launch_regions(arrays, scalars, delivered, may_donate)
        delivered[-1] = self._sent_home(delivered[-1], at_home)

    def _launch_regions(
        self, arrays: list[Any], scalars: Sequence[Any], delivered: list[Any], may_donate: bool
    ) -> None:
        """Until a region takes one of the program's inputs, an interrupted run can be repeated."""

        def run(part: Part, executable: Launchable, may_donate: bool) -> None:
            given, results = [arrays[source] for source in part.reads], []  # type: ignore[var-annotated]
            for source in part.last_reads:
                arrays[source] = None
            executable.launch(given, [scalars[place] for place in part.scalars], results, may_donate)
            for slot, array in zip(part.writes, results[0], strict=True):
                arrays[slot] = array

        def finish(start: int) -> None:
            for region in self.regions[start:]:
                run(*region, True)
            delivered.append([arrays[slot] for slot in self.program.outputs])

        for index, (part, executable) in enumerate(self.regions):
            takes_an_input = any(part.reads[place] < 0 for place in part.program.donated)
            if may_donate and takes_an_input:
                rest = [step for later, _ in self.regions[index:] for step in later.program.steps]
                if policy.may_run_uninterrupted(rest):
                    return interrupts.run_whole(functools.partial(finish, index))
                may_donate = False
            run(part, executable, not takes_an_input)
        finish(len(self.regions))

    def _sent_home(self, results: Sequence[Any], heirs_at_home: set[int]) -> list[Any]:
        """A result that every device has is kept only on the nominal one, where any program can use it.

        A large one stays, unless it takes the place of an array that was there, as `DataParallel`'s parameters do.
        """
        home = devices.jax_device(self.device)
        return [
            _copy_on(home, result)
            if result.is_fully_replicated and (result.nbytes <= _MOST_BYTES_SENT_HOME or place in heirs_at_home)
            else result
            for place, result in enumerate(results)
        ]


def _copy_on(home: Any, array: Any) -> Any:
    for shard in array.addressable_shards:
        if shard.device == home:
            return shard.data
    return jax.device_put(array, home)
