"""Saving and restoring a whole training run."""

from clorch._core.support.missing import missing_names
from clorch.checkpoint._checkpointer import Checkpointer
from clorch.checkpoint._format import Progress

__all__ = ["Checkpointer", "Progress"]
__getattr__ = missing_names(__name__)
