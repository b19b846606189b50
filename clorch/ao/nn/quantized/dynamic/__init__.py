"""Layers that hold int8 or float16 weights, and take and return float32."""

from clorch._core.support.missing import missing_names
from clorch.ao.nn.quantized.dynamic.modules import GRU, LSTM, GRUCell, Linear, LSTMCell, RNNCell

__all__ = ["GRU", "LSTM", "GRUCell", "LSTMCell", "Linear", "RNNCell"]

__getattr__ = missing_names(__name__)
