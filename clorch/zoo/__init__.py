"""Well-known models by name, with random or published weights."""

from clorch._core.support.missing import missing_names
from clorch.zoo._bert import Bert, BertClassifier, BertConfig
from clorch.zoo._catalogue import create, names, tokenizer
from clorch.zoo._gpt2 import GPT2, GPT2Config
from clorch.zoo._mlp import MLP

__all__ = ["GPT2", "MLP", "Bert", "BertClassifier", "BertConfig", "GPT2Config", "create", "names", "tokenizer"]

__getattr__ = missing_names(__name__)
