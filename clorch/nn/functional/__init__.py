"""The functions behind the layers. Each module imported with `*` lists its exports in `__all__`."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch._operators.neural.activation import *
from clorch._operators.neural.adaptive_pooling import *
from clorch._operators.neural.added_losses import *
from clorch._operators.neural.attention import *
from clorch._operators.neural.bags import *
from clorch._operators.neural.classification import *
from clorch._operators.neural.convolution import *
from clorch._operators.neural.distance import *
from clorch._operators.neural.dropout import *
from clorch._operators.neural.embedding import *
from clorch._operators.neural.gates import *
from clorch._operators.neural.grid import *
from clorch._operators.neural.grouped import *
from clorch._operators.neural.instance_normalization import *
from clorch._operators.neural.likelihood import *
from clorch._operators.neural.linear import *
from clorch._operators.neural.linear_loss import *
from clorch._operators.neural.multi_head import *
from clorch._operators.neural.normalization import *
from clorch._operators.neural.padding import *
from clorch._operators.neural.patches import *
from clorch._operators.neural.pooling import *
from clorch._operators.neural.ranking import *
from clorch._operators.neural.regression import *
from clorch._operators.neural.resampling import *
from clorch._operators.neural.sequence_loss import *
from clorch._operators.neural.softmax import *
from clorch._operators.neural.transposed_convolution import *
from clorch._operators.neural.unpooling import *
from clorch.nn import _reduction as _Reduction
from clorch.nn import grad

__getattr__ = _missing_names(
    __name__, dict.fromkeys(("ScalingType", "SwizzleType", "scaled_grouped_mm", "scaled_mm"), "_scaled")
)
