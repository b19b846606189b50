"""The old home of `func.functional_call`."""

from __future__ import annotations

import warnings
from typing import Any

from clorch import func
from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch.nn.modules.module import Module

__all__ = ["functional_call"]


def functional_call(
    module: Module,
    parameters_and_buffers: dict[str, Tensor],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    warnings.warn("stateless.functional_call is deprecated. Use func.functional_call.", FutureWarning, stacklevel=2)
    return func.functional_call(module, parameters_and_buffers, args, kwargs, tie_weights=tie_weights, strict=strict)


__getattr__ = missing_names(__name__)
