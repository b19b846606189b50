"""Layers, one file for each family. Each lists its exports in `__all__`."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.nn.modules._attention import *
from clorch.nn.modules._cells import *
from clorch.nn.modules.activation import *
from clorch.nn.modules.adaptive import *
from clorch.nn.modules.batchnorm import *
from clorch.nn.modules.channelshuffle import *
from clorch.nn.modules.container import *
from clorch.nn.modules.conv import *
from clorch.nn.modules.distance import *
from clorch.nn.modules.dropout import *
from clorch.nn.modules.flatten import *
from clorch.nn.modules.fold import *
from clorch.nn.modules.instancenorm import *
from clorch.nn.modules.linear import *
from clorch.nn.modules.loss import *
from clorch.nn.modules.module import Module
from clorch.nn.modules.normalization import *
from clorch.nn.modules.padding import *
from clorch.nn.modules.pixelshuffle import *
from clorch.nn.modules.pooling import *
from clorch.nn.modules.rnn import *
from clorch.nn.modules.sparse import *
from clorch.nn.modules.transformer import *
from clorch.nn.modules.upsampling import *

__all__ = sorted(name for name in dir() if name[0].isupper())

__getattr__ = _missing_names(__name__)
