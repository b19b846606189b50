"""Ops that move elements about and compute nothing."""

from typing import TYPE_CHECKING

from clorch._ops.arranging import (
    buffers,
    diagonals,
    grids,
    numpy_indexing,
    repeating,
    splitting,
    stacking,
    strided_only,
    unchecked_indexing,
    view_copies,
)
from clorch._ops.arranging.buffers import *
from clorch._ops.arranging.diagonals import *
from clorch._ops.arranging.grids import *
from clorch._ops.arranging.numpy_indexing import *
from clorch._ops.arranging.repeating import *
from clorch._ops.arranging.splitting import *
from clorch._ops.arranging.stacking import *
from clorch._ops.arranging.strided_only import *
from clorch._ops.arranging.unchecked_indexing import *
from clorch._ops.arranging.view_copies import *

if not TYPE_CHECKING:  # A type checker follows the imports above, and cannot evaluate this.
    __all__ = [
        *buffers.__all__,
        *diagonals.__all__,
        *grids.__all__,
        *numpy_indexing.__all__,
        *repeating.__all__,
        *splitting.__all__,
        *stacking.__all__,
        *strided_only.__all__,
        *unchecked_indexing.__all__,
        *view_copies.__all__,
    ]
