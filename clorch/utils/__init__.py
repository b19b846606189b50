"""Data loading, hooks and other utilities."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from clorch._core.support.missing import missing_names as _missing_names

if _TYPE_CHECKING:
    from clorch.utils import (
        _mode_utils,
        _python_dispatch,
        _pytree,
        checkpoint,
        data,
        deterministic,
        dlpack,
        flop_counter,
        hooks,
        model_zoo,
        serialization,
        tensorboard,
    )
    from clorch.utils._swapping import swap_tensors

_LAZY = """
    _mode_utils _python_dispatch _pytree checkpoint data deterministic dlpack flop_counter hooks model_zoo
    serialization tensorboard
"""

__getattr__ = _missing_names(__name__, {name: name for name in _LAZY.split()} | {"swap_tensors": "_swapping"})
