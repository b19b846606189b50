"""Deals what is left of a saved epoch to another number of ranks. The saved samplers are rebuilt to find out what."""

from __future__ import annotations

import itertools
import types
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from clorch._core.settings.generator import Generator
from clorch.utils.data._utils import randomness
from clorch.utils.data._utils.cursor import Cursor
from clorch.utils.data.distributed import DistributedSampler
from clorch.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler

if TYPE_CHECKING:
    from clorch.utils.data.dataloader import DataLoader

# What decides a sampler's keys and their batches, besides its epoch number and the random state.
Order = dict[str, Any]
_DEALING = ("num_replicas", "rank", "drop_last")


def _iterates_as(sampler: Any, kind: Any) -> bool:
    return getattr(type(sampler), "__iter__", None) is kind.__iter__


def order_of(loader: DataLoader[Any]) -> Order | None:
    """None unless the loader visits each sample once, in an order that can be repeated without it."""
    sampler, batch_size = loader._index_sampler, None
    if _iterates_as(sampler, BatchSampler):
        sampler, batch_size = sampler.sampler, int(sampler.batch_size)
    if _iterates_as(sampler, DistributedSampler):
        settings = {name: int(getattr(sampler, name)) for name in (*_DEALING, "shuffle", "seed")}
        return {"kind": "distributed", "length": len(sampler.dataset), "batch_size": batch_size, "settings": settings}
    if _iterates_as(sampler, SequentialSampler):
        return {"kind": "sequential", "length": len(sampler), "batch_size": batch_size}
    if _iterates_as(sampler, RandomSampler) and not sampler.replacement and len(sampler) == len(sampler.data_source):
        kind = "shuffled" if sampler.generator is None else "shuffled by a generator"
        return {"kind": kind, "length": len(sampler), "batch_size": batch_size}
    return None


def _rebuilt(order: Order) -> Iterable[int]:
    keys = range(order["length"])
    if order["kind"] == "distributed":
        return DistributedSampler(keys, **order["settings"])
    if order["kind"] == "sequential":
        return keys
    return RandomSampler(keys, generator=None if order["kind"] == "shuffled" else Generator())


def _split_at_position(order: Order, epoch: dict[str, Any]) -> tuple[list[int], list[int]]:
    """The keys that one rank had delivered, and those that were to come."""
    keys = epoch["share"].tolist() if "share" in epoch else _rebuilt(order)
    batches = BatchSampler(keys, order["batch_size"] or 1, drop_last=False)
    loader = types.SimpleNamespace(batch_sampler=batches if order["batch_size"] else None, sampler=keys)
    sources = {**randomness.GLOBAL_SOURCES, **randomness.sources_in(loader)}
    delivered: list[int] = []
    to_come: list[int] = []
    with randomness.preserving(sources):
        randomness.set_states(sources, epoch["at_first_key"] or epoch["at_start"])
        for number, batch in enumerate(batches):
            (to_come if number >= epoch["drawn"] or number in epoch["undelivered"] else delivered).extend(batch)
    return delivered, to_come


def rest_of_epoch(saved: Sequence[dict[str, Any]], own: Order | None, ranks: int) -> dict[str, Any] | None:
    """A saved epoch for one of `ranks` loaders, with its share of what no saved one had delivered."""
    unfinished = [state for state in saved if state["epoch"] is not None]
    if not unfinished:
        return None
    for order, count in [(own, ranks), *((state.get("order"), len(saved)) for state in unfinished)]:
        if order is None or (count > 1 and order["kind"] != "distributed"):
            raise ValueError(
                f"The DataLoader was saved part-way through an epoch by {len(saved)} rank(s), and cannot go on with "
                f"{ranks}. That needs a DistributedSampler, or in one process a loader that visits each sample once"
            )
    assert own is not None
    if lengths := {state["order"]["length"] for state in unfinished} - {own["length"]}:
        raise ValueError(f"The DataLoader was saved part-way through {min(lengths)} samples, but has {own['length']}")
    delivered, to_come = zip(*(_split_at_position(state["order"], state["epoch"]) for state in unfinished), strict=True)
    # Taking the ranks in turn gives the epoch's order. A key that pads a share comes twice in it.
    in_order = dict.fromkeys(itertools.chain.from_iterable(itertools.zip_longest(*to_come)))
    done = {None, *itertools.chain(*delivered)}
    share = [key for key in in_order if key not in done]
    if own["kind"] == "distributed":
        places = DistributedSampler[int](share, shuffle=False, **{name: own["settings"][name] for name in _DEALING})
        share = [share[place] for place in places]
    return Cursor((), {}, None).state(()) | {"yielded": 0, "share": np.array(share, np.int64)}


def sampler_for(share: Any, index_sampler: Any) -> Iterable[Any]:
    """What takes the place of a loader's sampler, for the one pass over its share."""
    if _iterates_as(index_sampler, BatchSampler):
        return BatchSampler(share.tolist(), index_sampler.batch_size, index_sampler.drop_last)
    keys: list[int] = share.tolist()
    return keys
