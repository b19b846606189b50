"""How a tensor lies along one dimension of a mesh."""

from __future__ import annotations

import dataclasses

from clorch._core.support.missing import missing_names
from clorch.distributed._exchanges import own_range

__all__ = ["Partial", "Placement", "Replicate", "Shard"]
__getattr__ = missing_names(__name__)


class Placement:
    def is_shard(self, dim: int | None = None) -> bool:
        return isinstance(self, Shard) and dim in (None, self.dim)

    def is_replicate(self) -> bool:
        return isinstance(self, Replicate)

    def is_partial(self, reduce_op: str | None = None) -> bool:
        return isinstance(self, Partial) and reduce_op in (None, self.reduce_op)


@dataclasses.dataclass(frozen=True)
class Shard(Placement):
    """The ranks hold the pieces that `chunk` makes along `dim`. The last ones may be short or empty."""

    dim: int

    def __str__(self) -> str:
        return f"S({self.dim})"

    @staticmethod
    def local_shard_size_and_offset(curr_local_size: int, num_chunks: int, rank: int) -> tuple[int, int]:
        start, length = own_range(curr_local_size, num_chunks, rank)
        return length, start

    _local_shard_size_and_offset = local_shard_size_and_offset


@dataclasses.dataclass(frozen=True)
class _StridedShard(Placement):
    """Divides again the `split_factor` pieces that later dimensions of the mesh have made along `dim`."""

    dim: int
    split_factor: int = dataclasses.field(kw_only=True)

    def __repr__(self) -> str:
        return f"_StridedShard(dim={self.dim}, sf={self.split_factor})"

    def __str__(self) -> str:
        return f"_S({self.dim}, {self.split_factor})"


@dataclasses.dataclass(frozen=True)
class Replicate(Placement):
    """Every rank holds the same."""

    def __str__(self) -> str:
        return "R"


@dataclasses.dataclass(frozen=True)
class Partial(Placement):
    """The ranks hold terms of a reduction that is still to be carried out."""

    reduce_op: str = "sum"

    def __repr__(self) -> str:
        return f"Partial({self.reduce_op})"

    def __str__(self) -> str:
        return f"P({self.reduce_op})"


@dataclasses.dataclass(frozen=True)
class _NormPartial(Partial):
    """The ranks hold the norms of their parts, and the whole is the norm of those."""

    norm_type: float = dataclasses.field(default=2, kw_only=True)

    def __repr__(self) -> str:
        return f"_NormPartial({self.norm_type})"

    def __str__(self) -> str:
        return f"_NormP({self.norm_type})"
