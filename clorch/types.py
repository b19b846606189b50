"""Names for annotations."""

import os
from collections.abc import Sequence
from typing import IO, TypeAlias

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.formats import layout
from clorch._core.tensor.size import Size
from clorch._runtime.ir.devices import device
from clorch._runtime.ir.dtypes import dtype

__all__ = ["Device", "FileLike", "Number"]

Number: TypeAlias = int | float | bool
Device: TypeAlias = device | str | int | None
FileLike: TypeAlias = str | os.PathLike[str] | IO[bytes]

# Private in PyTorch too, but annotated programs import them.
_bool, _complex, _float, _int, _str = bool, complex, float, int, str
_device, _dtype, _layout = device, dtype, layout
_size: TypeAlias = Size | list[int] | tuple[int, ...]
_TensorOrTensors: TypeAlias = Tensor | Sequence[Tensor]

__getattr__ = missing_names(__name__)
