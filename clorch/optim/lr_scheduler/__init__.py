"""Learning rate schedules. They are Python arithmetic on the groups' options, so a new rate compiles nothing."""

from clorch._core.missing import missing_names
from clorch.optim.lr_scheduler._base import LRScheduler, _LRScheduler
from clorch.optim.lr_scheduler._cosine import CosineAnnealingLR, CosineAnnealingWarmRestarts

__all__ = ["CosineAnnealingLR", "CosineAnnealingWarmRestarts", "LRScheduler"]

__getattr__ = missing_names(__name__)
