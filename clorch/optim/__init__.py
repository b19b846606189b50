"""Optimizers, learning rate schedules and weight averaging."""

from clorch._core.support.missing import missing_names
from clorch.optim import lr_scheduler, swa_utils
from clorch.optim._adafactor import Adafactor
from clorch.optim._muon import Muon
from clorch.optim._optax import Optax
from clorch.optim._stateless import swap_in_optimizer_params_and_state
from clorch.optim.adadelta import Adadelta
from clorch.optim.adagrad import Adagrad
from clorch.optim.adam import Adam
from clorch.optim.adamax import Adamax
from clorch.optim.adamw import AdamW
from clorch.optim.asgd import ASGD
from clorch.optim.lbfgs import LBFGS
from clorch.optim.nadam import NAdam
from clorch.optim.optimizer import Optimizer
from clorch.optim.radam import RAdam
from clorch.optim.rmsprop import RMSprop
from clorch.optim.rprop import Rprop
from clorch.optim.sgd import SGD
from clorch.optim.sparse_adam import SparseAdam

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optax",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
    "lr_scheduler",
    "swa_utils",
    "swap_in_optimizer_params_and_state",
]

__getattr__ = missing_names(__name__)
