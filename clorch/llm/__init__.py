"""The parts of a decoder-only language model, a Llama made of them, and text generation."""

from clorch._core.support.missing import missing_names
from clorch.llm._blocks import GroupedQueryAttention, SwiGLU
from clorch.llm._cache import KVCache
from clorch.llm._generation import generate, stream
from clorch.llm._llama import Llama, LlamaConfig
from clorch.llm._rotary import Llama3Scaling, RotaryEmbedding
from clorch.nn import RMSNorm

__all__ = [
    "GroupedQueryAttention",
    "KVCache",
    "Llama",
    "Llama3Scaling",
    "LlamaConfig",
    "RMSNorm",
    "RotaryEmbedding",
    "SwiGLU",
    "generate",
    "stream",
]

__getattr__ = missing_names(__name__)
