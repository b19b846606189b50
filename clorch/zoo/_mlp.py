"""A multilayer perceptron."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch.llm._settings import require_probabilities, require_sizes


class MLP(nn.Module):
    """Flattens each sample, and applies a linear layer, a ReLU and dropout for each hidden size, and then `head`."""

    def __init__(
        self,
        in_features: int = 784,
        hidden_sizes: Sequence[int] = (256, 128),
        num_classes: int = 10,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        require_sizes(in_features=in_features, num_classes=num_classes)
        require_probabilities(dropout=dropout)
        widths = [in_features, *hidden_sizes]
        self.hidden = nn.Sequential()
        for inputs, outputs in itertools.pairwise(widths):
            require_sizes(hidden_sizes=outputs)
            self.hidden.extend([nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout)])
        self.head = nn.Linear(widths[-1], num_classes)

    def forward(self, input: Tensor) -> Tensor:
        return self.head(self.hidden(input.flatten(1)))
