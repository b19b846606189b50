"""Which of a checkpoint's states a rank loads, when the number of ranks is the saved one and when it is not."""

from __future__ import annotations

import pickle
import warnings
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from clorch.checkpoint import _ranks
from clorch.checkpoint._format import Stored
from clorch.checkpoint._objects import RandomState
from clorch.utils.data._utils import randomness
from clorch.utils.data._utils.position import Position

# A checksum for each generator's state, by the name of the loader that holds it. The global ones are under None.
Seeding = dict[tuple[str | None, str], int]


def seeding(objects: Mapping[str, Any]) -> Seeding:
    owners: dict[str | None, randomness.States] = {None: RandomState().state_dict()}
    owners |= {name: target.random_states() for name, target in objects.items() if isinstance(target, Position)}
    return {
        (owner, source): zlib.crc32(pickle.dumps(state))
        for owner, states in owners.items()
        for source, state in states.items()
    }


def states_for(stored: Stored, objects: Mapping[str, Any], seedings: Sequence[Seeding]) -> tuple[dict[str, Any], Any]:
    """This rank's state dict for each object, and its random state. `seedings` has each rank's present one."""
    rank, size = _ranks.place()
    if size == stored.ranks:
        return stored.states(objects, rank), stored.random(rank)
    saved_rank = rank if rank < stored.ranks else 0

    def inherited(owner: str | None, states: randomness.States) -> randomness.States:
        """An added rank follows rank 0 only in the generators that the script has seeded alike on the two."""
        alike = {source for (name, source), _ in seedings[0].items() & seedings[rank].items() if name == owner}
        return {source: state for source, state in states.items() if rank == saved_rank or source in alike}

    loaders = {name: target for name, target in objects.items() if isinstance(target, Position)}
    states = stored.states([name for name in objects if name not in loaders], 0)
    if differing := [name for name in states if name not in stored.shared]:
        message = f"{differing} differed among the {stored.ranks} ranks that saved them. All now take those of rank 0"
        warnings.warn(message, stacklevel=5)
    positions = [stored.states(loaders, each) for each in range(stored.ranks)]
    for name, loader in loaders.items():
        saved = [position[name] for position in positions]
        states[name] = loader.dealt_again(saved, size) | {"random": inherited(name, saved[saved_rank]["random"])}
    return states, inherited(None, stored.random(saved_rank))
