"""Sparse tensors as text: their indices and values, and then what cannot be inferred from those."""

from __future__ import annotations

from clorch._core.tensor.printing import _Table, _with_facts
from clorch._operators.sparse.pattern import BY_ROWS, COO
from clorch._operators.sparse.tensor import parts_of, rule
from clorch._operators.toolkit import Tensor, dtypes

_OPENING = "tensor("


def _part(name: str, part: Tensor) -> str:
    opening = f"{name}={_OPENING}"
    if part.is_meta or not part.numel():
        return f"{opening}{'...' if part.is_meta else '[]'}, size={tuple(part.shape)})"
    return f"{opening}{_Table(part).text(len(_OPENING) + len(opening))})"


@rule()
def __repr__(self: Tensor) -> str:
    pattern, values = parts_of(self)
    compressed_names = ("crow_indices", "col_indices") if pattern.layout in BY_ROWS else ("ccol_indices", "row_indices")
    names = ("indices",) if pattern.layout is COO else compressed_names
    lines = [*map(_part, names, pattern.indices), _part("values", values)]
    facts = [] if self.is_cpu else [f"device='{self.device}'"]
    facts += [f"size={tuple(self.shape)}", f"nnz={pattern.nnz}"]
    if self.dtype not in (dtypes.default, dtypes.default.to_complex(), dtypes.int64, dtypes.bool):
        facts.append(f"dtype={self.dtype}")
    facts.append(f"layout={pattern.layout}")
    if self.grad_fn is not None:
        facts.append(f"grad_fn=<{type(self.grad_fn).__name__}>")
    elif self.requires_grad:
        facts.append("requires_grad=True")
    separator = ",\n" + " " * len(_OPENING)
    text = _OPENING + separator.join(lines)
    if pattern.layout is not COO:
        return _with_facts(text, facts, len(_OPENING)) + ")"
    # The facts start a line, which PyTorch then counts as it is, and not two columns wider.
    rest = _with_facts(" " * (len(_OPENING) - 2) + facts[0], facts[1:], len(_OPENING))
    return f"{text}{separator}{rest.lstrip()})"
