"""Gives every rank the parameters that each of the others has updated."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import value_of
from clorch._operators.joining import cat
from clorch.distributed._groups import ProcessGroup
from clorch.distributed._movements import all_gather

# What a rank adds to one collective, unless a single parameter is larger. It bounds the memory that copies take.
BUCKET_BYTES = 64 << 20


def _buckets(parameters: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    bucket: list[Tensor] = []
    filled = 0
    for parameter in parameters:
        if bucket and filled + parameter.nbytes > BUCKET_BYTES:
            yield bucket
            bucket, filled = [], 0
        bucket.append(parameter)
        filled += parameter.nbytes
    if bucket:
        yield bucket


def _exchange(group: ProcessGroup, buckets: Sequence[Sequence[Tensor]], like: Tensor) -> None:
    sizes = [[parameter.numel() for parameter in bucket] for bucket in buckets]
    vectors, own = [like.new_empty(sum(each)) for each in sizes], group.rank()
    sent = cat([parameter.detach().reshape(-1) for parameter in buckets[own]]) if buckets[own] else vectors[own]
    all_gather(vectors, sent, group)
    for rank, bucket in enumerate(buckets):
        if rank != own and bucket:
            value_of(vectors[rank]).array()  # A slice of a pending value could be a view, which keeps it all alive.
            for parameter, elements in zip(bucket, vectors[rank].split(sizes[rank]), strict=True):
                parameter.data.copy_(elements.view(parameter.shape))


def share(group: ProcessGroup, owned: Sequence[Sequence[Tensor]]) -> None:
    """`owned` lists the parameters of each rank. Those of one dtype and device travel together."""
    kinds = {(each.device, each.dtype): each for parameters in owned for each in parameters}
    for kind, like in kinds.items() if group.size() > 1 else ():
        alike = [[each for each in parameters if (each.device, each.dtype) == kind] for parameters in owned]
        for buckets in itertools.zip_longest(*map(_buckets, alike), fillvalue=()):
            _exchange(group, buckets, like)
