"""Layers, one file for each family."""

from clorch._core.missing import missing_names as _missing_names
from clorch.nn.modules.activation import (
    GELU,
    Hardtanh,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Tanh,
)
from clorch.nn.modules.batchnorm import BatchNorm1d, BatchNorm2d, BatchNorm3d
from clorch.nn.modules.container import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from clorch.nn.modules.conv import Conv1d, Conv2d, Conv3d
from clorch.nn.modules.distance import CosineSimilarity, PairwiseDistance
from clorch.nn.modules.dropout import Dropout
from clorch.nn.modules.flatten import Flatten, Unflatten
from clorch.nn.modules.linear import Identity, Linear
from clorch.nn.modules.loss import BCELoss, BCEWithLogitsLoss, CrossEntropyLoss, L1Loss, MSELoss, NLLLoss
from clorch.nn.modules.module import Module
from clorch.nn.modules.normalization import GroupNorm, LayerNorm
from clorch.nn.modules.pooling import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
)
from clorch.nn.modules.rnn import GRU, LSTM, RNN, RNNBase
from clorch.nn.modules.sparse import Embedding

__all__ = [
    "GELU",
    "GRU",
    "LSTM",
    "RNN",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "BCELoss",
    "BCEWithLogitsLoss",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "CosineSimilarity",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "Hardtanh",
    "Identity",
    "L1Loss",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "Module",
    "ModuleDict",
    "ModuleList",
    "NLLLoss",
    "PairwiseDistance",
    "ParameterDict",
    "ParameterList",
    "RNNBase",
    "ReLU",
    "ReLU6",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "Unflatten",
]

__getattr__ = _missing_names(__name__)
