"""Activation checkpointing: compute activations again in the backward pass, instead of keeping them."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.utils.checkpoint._conditions import *
from clorch.utils.checkpoint._functions import *
from clorch.utils.checkpoint._reentrant import *
from clorch.utils.checkpoint._region import *
from clorch.utils.checkpoint._switches import *

_SELECTIVE = (
    "CheckpointPolicy",
    "SAC_IGNORED_OPS",
    "SelectiveCheckpointContext",
    "create_selective_checkpoint_contexts",
)

__getattr__ = _missing_names(__name__, dict.fromkeys(_SELECTIVE, "_selective"))
