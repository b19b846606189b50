"""Optimizers and learning rate schedules."""

from clorch._core.missing import missing_names
from clorch.optim import lr_scheduler
from clorch.optim.adam import Adam
from clorch.optim.adamw import AdamW
from clorch.optim.optimizer import Optimizer
from clorch.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "lr_scheduler"]

__getattr__ = missing_names(__name__)
