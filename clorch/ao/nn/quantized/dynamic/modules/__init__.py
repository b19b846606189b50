"""The dynamically quantized layers, by family."""

from clorch._core.support.missing import missing_names
from clorch.ao.nn.quantized.dynamic.modules.linear import Linear
from clorch.ao.nn.quantized.dynamic.modules.rnn import GRU, LSTM, GRUCell, LSTMCell, RNNCell

__all__ = ["GRU", "LSTM", "GRUCell", "LSTMCell", "Linear", "RNNCell"]

__getattr__ = missing_names(__name__)
