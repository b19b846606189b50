"""Takes what a process holds of a tensor from one placing to another. Nothing here records a gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached, value_of, wrap
from clorch._runtime.ir import dtypes
from clorch.distributed import _exchanges
from clorch.distributed.tensor import _on_devices
from clorch.distributed.tensor._placing import Placing, Split
from clorch.distributed.tensor.placement_types import Partial, _NormPartial


def moved(part: Tensor, source: Placing, target: Placing) -> Tensor:
    """A plain tensor. Unless the placings are equal, it has memory of its own."""
    if source == target:
        return detached(part)
    if source.mesh._is_local:
        return _on_devices.constrained_to(detached(part), target)
    return _Journey(detached(part), source, target).finished()


class _Journey:
    """Steps that shrink the part come first, so that the later ones carry less."""

    def __init__(self, part: Tensor, source: Placing, target: Placing) -> None:
        self.part, self.target, self.mesh = part, target, source.mesh
        self.splits, self.terms = list(source.splits), dict(source.terms)
        self.purpose = f"the move of a DTensor of shape {list(source.shape)} from {_text(source)} to {_text(target)}"

    def finished(self) -> Tensor:
        while self._divide() or self._complete(dict(self.target.splits)) or self._join() or self._complete({}):
            pass
        for mesh_dim, term in self.target.terms.items():
            if mesh_dim not in self.terms:
                self.part = _as_term(self.part, term, self.mesh.size(mesh_dim), self.mesh.get_local_rank(mesh_dim))
        return self.part

    def _is_on_the_way(self, splits: Sequence[Split], dim: int) -> bool:
        made, wanted = ([each for each in some if each[1] == dim] for some in (splits, self.target.splits))
        return made == wanted[: len(made)]

    def _divide(self) -> bool:
        for mesh_dim, dim in self.target.splits:
            if mesh_dim not in dict(self.splits) and self._is_on_the_way([*self.splits, (mesh_dim, dim)], dim):
                self.part = self._own_piece(mesh_dim, dim)
                self.splits.append((mesh_dim, dim))
                return True
        return False

    def _own_piece(self, mesh_dim: int, dim: int) -> Tensor:
        if mesh_dim in self.terms:
            group = self.mesh.get_group(mesh_dim)
            return self._reduced(mesh_dim, lambda x, op: _exchanges.reduced_parts(group, self.purpose, x, [dim], op))
        count, index = self.mesh.size(mesh_dim), self.mesh.get_local_rank(mesh_dim)
        return wrap(value_of(self.part.narrow(dim, *_exchanges.own_range(self.part.size(dim), count, index))))

    def _complete(self, spared: dict[int, int]) -> bool:
        for mesh_dim, term in self.terms.items():
            if term != self.target.placements[mesh_dim] and mesh_dim not in spared:
                group = self.mesh.get_group(mesh_dim)
                self.part = self._reduced(mesh_dim, lambda x, op: _exchanges.reduced(group, self.purpose, x, op))  # noqa: B023
                return True
        return False

    def _reduced(self, mesh_dim: int, reduce: Callable[[list[Tensor], str], list[Tensor]]) -> Tensor:
        term = self.terms.pop(mesh_dim)
        if not isinstance(term, _NormPartial):
            return reduce([self.part], term.reduce_op.upper())[0]
        powers = self.part.to(dtypes.float64) ** term.norm_type
        norm: Tensor = (reduce([powers], "SUM")[0] ** (1 / term.norm_type)).to(self.part.dtype)
        return norm

    def _join(self) -> bool:
        surplus = [split for split in self.splits if not self._is_on_the_way(self.splits, split[1])]
        if not surplus:
            return False
        mesh_dim, dim = surplus[-1]
        self.splits.remove(surplus[-1])
        group, shape = self.mesh.get_group(mesh_dim), self.target.box_after(self.splits)[0]
        new_dim = dict(self.target.splits).get(mesh_dim, dim)
        if new_dim != dim and self._is_on_the_way([*self.splits, (mesh_dim, new_dim)], new_dim):
            self.part = _exchanges.redivided(group, self.purpose, self.part, shape, dim, new_dim)
            self.splits.append((mesh_dim, new_dim))
        else:
            (self.part,) = _exchanges.gathered(group, self.purpose, [self.part], [shape], [dim])
        return True


def _text(placing: Placing) -> str:
    return "".join(map(str, placing.placements))


def _as_term(whole: Tensor, term: Partial, count: int, index: int) -> Tensor:
    """This rank's term of a reduction over `count` ranks that gives `whole`."""
    share: Tensor = whole.clone()
    if isinstance(term, _NormPartial):
        share = whole / count ** (1 / term.norm_type)
    elif term.reduce_op == "sum" and (whole.is_floating_point() or whole.is_complex()):
        share = whole / count
    elif index and term.reduce_op in ("sum", "bxor", "product"):
        share = whole.new_full(whole.shape, term.reduce_op == "product")
    return share
