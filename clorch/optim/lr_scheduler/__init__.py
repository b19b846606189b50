"""Learning rate schedules. They are Python arithmetic on the groups' options, so a new rate compiles nothing."""

from clorch._core.support.missing import missing_names
from clorch.optim.lr_scheduler._base import EPOCH_DEPRECATION_WARNING, LRScheduler, _LRScheduler
from clorch.optim.lr_scheduler._combined import ChainedScheduler, SequentialLR
from clorch.optim.lr_scheduler._cosine import CosineAnnealingLR, CosineAnnealingWarmRestarts
from clorch.optim.lr_scheduler._cyclic import CyclicLR, OneCycleLR
from clorch.optim.lr_scheduler._factors import ConstantLR, ExponentialLR, LinearLR, MultiStepLR, PolynomialLR, StepLR
from clorch.optim.lr_scheduler._functions import LambdaLR, MultiplicativeLR
from clorch.optim.lr_scheduler._plateau import ReduceLROnPlateau
from clorch.optim.optimizer import Optimizer

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

__getattr__ = missing_names(__name__)
