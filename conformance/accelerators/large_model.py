"""A 7B Llama's training step on eight H100s: what each device holds and sends, beside what theory gives.

docs/large-models.md has the formulas.
"""

from __future__ import annotations

import collections
import dataclasses
import math
import re
import resource
import runpy
import warnings
from collections.abc import Sequence
from typing import Any

import clorch
from benchmarks.running import WORKLOADS, print_heading, print_row
from clorch._runtime.system import backends
from clorch._tools.launcher import aliases
from conformance.accelerators.dry_run import Compiled, Ledger, dry_run
from conformance.accelerators.inspection import compiling_around_cudnn, cudnn_queries_in, h100s, with_cudnn

# How many GPUs divide the batch and the parameters, and how many each layer's work.
MESHES = {"fsdp": (8, 1), "fsdp+tp": (4, 2)}
_CARD_BYTES = 80e9
# The formulas leave out what is small, and XLA's scratch space.
_MOST_BESIDE_THEORY = 1.15
_ARRAY = re.compile(r"\b(?:bf16|f32)\[([\d,]+)\]")


@dataclasses.dataclass
class Theory:
    """Bytes for one device."""

    sizes: Any
    shards: int
    splits: int

    def __post_init__(self) -> None:
        sizes, splits = self.sizes, self.splits
        self.tokens = sizes.batch // self.shards * sizes.length
        # Its share of the parameters, when those of its tensor-parallel part are gathered.
        self.in_layer = (4 * sizes.width + 3 * sizes.hidden) * sizes.width // splits + 2 * sizes.width
        self.in_root = 2 * sizes.vocabulary * sizes.width // splits + sizes.width
        self.in_model = sizes.layers * self.in_layer + self.in_root
        self.parameters = 4 * self.in_model // self.shards
        self.gathered = 2 * (self.in_root + 2 * self.in_layer)

    def activations(self) -> int:
        sizes, splits = self.sizes, self.splits
        layer = 4 * sizes.width + (14 * sizes.width + 8 * sizes.hidden) // splits
        layers = sizes.layers * 2 * sizes.width // splits + layer if sizes.checkpoints else sizes.layers * layer
        return int(self.tokens * (layers + 8 * sizes.vocabulary // splits))

    def sent(self) -> dict[tuple[str, int], float]:
        """By the kind of collective and the size of its group."""
        layers, shards, splits = self.sizes.layers, self.shards, self.splits
        found = {
            ("all-gather", shards): (shards - 1) / shards * 2 * (self.in_model + layers * self.in_layer),
            ("reduce-scatter", shards): (shards - 1) / shards * 2 * self.in_model,
        }
        if splits > 1:
            stream, again = (splits - 1) / splits * 2 * self.tokens * self.sizes.width, self.sizes.checkpoints
            found["all-gather", splits] = ((4 + 2 * again) * layers + 2) * stream
            found["reduce-scatter", splits] = ((4 + again) * layers + 2) * stream
        return found


def _gigabytes(nbytes: float) -> str:
    return f"{nbytes / 1e9:.2f} GB"


def _gathered_at_once(ledger: Ledger, shards: int) -> int:
    """At most: all that a program gathers among the shards, and all that each of them holds a copy of at its start."""
    return max(
        sum(nbytes for copies, nbytes in held.items() if copies >= shards)
        + sum(each.operand_bytes * shards for each in compiled.collectives if each[:2] == ("all-gather", shards))
        for compiled, held in ledger.launches
    )


def _compared(name: str, found: float, theory: float) -> list[str]:
    print_row(name, _gigabytes(found), _gigabytes(theory))
    return [f"{name}: {_gigabytes(found)}, not {_gigabytes(theory)}"] * (found > _MOST_BESIDE_THEORY * theory)


def _check_memory(ledger: Ledger, theory: Theory, initial_peak: int) -> list[str]:
    programs, peak = [compiled for compiled, _ in ledger.launches], max(ledger.peaks.values())
    print_heading(["On each device", "Compiled", "Theory"])
    faults = _compared("Peak while initializing", initial_peak, theory.parameters)
    faults += _compared("Held between steps", max(ledger.held.values()), 3 * theory.parameters)
    faults += _compared("Parameters gathered at once", _gathered_at_once(ledger, theory.shards), theory.gathered)
    print_row("Arguments of a program, at most", _gigabytes(max(each.argument_bytes for each in programs)), "")
    print_row("Temporaries of a program, at most", _gigabytes(max(each.temporary_bytes for each in programs)), "")
    faults += _compared("Peak of a step", peak, 4 * theory.parameters + theory.activations() + theory.gathered)
    return faults + [f"{_gigabytes(peak)} do not fit on a card"] * (peak > _CARD_BYTES)


def _check_traffic(ledger: Ledger, theory: Theory) -> list[str]:
    sent, expected = collections.defaultdict(list), theory.sent()
    for compiled, _ in ledger.launches:
        for each in compiled.collectives:
            sent[each.kind, each.group_size].append(each.sent_bytes)
    print_heading(["Collective", "Devices", "Calls", "Sent by each", "Theory"])
    for kind in sorted({*sent, *expected}, key=lambda kind: (-kind[1], -expected.get(kind, 0), kind)):
        print_row(*kind, len(sent[kind]), _gigabytes(sum(sent[kind])), _gigabytes(expected.get(kind, 0)))
    print_row("Copies between programs", "", "", _gigabytes(ledger.copied_bytes), _gigabytes(0))
    total, wanted = sum(map(sum, sent.values())) + ledger.copied_bytes, sum(expected.values())
    return [f"{_gigabytes(total)} are sent, not {_gigabytes(wanted)}"] * (total > _MOST_BESIDE_THEORY * wanted)


def _check_division(programs: Sequence[Compiled], theory: Theory, uses_cudnn: bool) -> list[str]:
    """XLA does on every device, and without a word, what it cannot divide."""
    sizes, splits = theory.sizes, theory.splits
    own = f"{sizes.batch // theory.shards},{sizes.length},{sizes.heads // splits},{sizes.width // sizes.heads}"
    queries = {shape for each in programs for shape in cudnn_queries_in(each.text)}
    shapes = {shape for each in programs for shape in _ARRAY.findall(each.text)}
    count, largest = max((math.prod(map(int, shape.split(","))), shape) for shape in shapes)
    print(f"Attention: {f'cuDNN, on [{own}]' if queries == {own} else queries or 'blocks'}. Largest array: [{largest}]")
    faults = [f"cuDNN's queries are {queries}, not [{own}]"] * (uses_cudnn and queries != {own})
    most = max(theory.tokens, sizes.width) * sizes.vocabulary // splits
    return faults + [f"[{largest}] is more than a device's part of the logits or of a table"] * (count > most)


def _check_mesh(name: str, workload: dict[str, Any], sizes: Any, uses_cudnn: bool) -> list[str]:
    theory = Theory(sizes, *MESHES[name])
    with dry_run(h100s(theory.shards * theory.splits)) as ledger:
        training = workload["Training"](sizes, *MESHES[name])
        clorch.synchronize()
        initial_peak, first_ones = max(ledger.peaks.values()), set()
        for _ in range(2):  # The first step makes the optimizer's state.
            first_ones |= {compiled for compiled, _ in ledger.launches}
            ledger.begin()
            training.step()
            clorch.synchronize()
        programs = [*dict.fromkeys(compiled for compiled, _ in ledger.launches)]
        count = sum(parameter.numel() for parameter in training.model.parameters())
        print(f"\n{name}, {theory.shards} x {theory.splits}: {count:,} parameters, {sizes}")
        seconds = sum(each.seconds for each in programs)
        print(f"A step is {len(ledger.launches)} launches of {len(programs)} programs, compiled in {seconds:.0f} s\n")
        faults = _check_memory(ledger, theory, initial_peak)
        print()
        faults += _check_traffic(ledger, theory)
        print()
        faults += _check_division(programs, theory, uses_cudnn)
    faults += ["the second step compiles"] * (not first_ones.issuperset(programs))
    return [f"{name}: {fault}" for fault in faults]


def check(names: Sequence[str], uses_cudnn: bool, **sizes: Any) -> list[str]:
    if unknown := set(names) - set(MESHES):
        return [f"The meshes are {', '.join(MESHES)}, not {', '.join(unknown)}"]
    backends.host_devices()
    aliases.install()
    warnings.filterwarnings("ignore", "clorch has spent most of its time")
    workload = runpy.run_path(str(WORKLOADS / "llama.py"))
    with compiling_around_cudnn() if uses_cudnn else with_cudnn(serves=False):
        faults = [
            fault
            for name in names or MESHES
            for fault in _check_mesh(name, workload, workload["Sizes"](**sizes), uses_cudnn)
        ]
    print(f"The host's peak, with the compiler: {_gigabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10)}")
    return faults
