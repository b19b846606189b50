"""Another home of some top-level functions. Scripts also take `F` and `Tensor` from here."""

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._operators.algebra.contractions import einsum, tensordot
from clorch._operators.algebra.distances import cdist
from clorch._operators.algebra.low_rank import pca_lowrank, svd_lowrank
from clorch._operators.algebra.norms import norm
from clorch._operators.algebra.pivoted import lu
from clorch._operators.algebra.powers import chain_matmul
from clorch._operators.arranging.diagonals import block_diag
from clorch._operators.arranging.grids import broadcast_tensors, cartesian_prod, meshgrid, unravel_index
from clorch._operators.arranging.stacking import atleast_1d, atleast_2d, atleast_3d
from clorch._operators.inspection import broadcast_shapes
from clorch._operators.ordering.distinct import unique, unique_consecutive
from clorch._operators.slicing import split
from clorch._operators.spectral.short_time import istft, stft
from clorch.nn import functional as F

__all__ = [
    "F",
    "Tensor",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "block_diag",
    "broadcast_shapes",
    "broadcast_tensors",
    "cartesian_prod",
    "cdist",
    "chain_matmul",
    "einsum",
    "istft",
    "lu",
    "meshgrid",
    "norm",
    "pca_lowrank",
    "split",
    "stft",
    "svd_lowrank",
    "tensordot",
    "unique",
    "unique_consecutive",
    "unravel_index",
]

__getattr__ = missing_names(__name__)
