"""Choosing the next token from logits, without reading a value."""

from __future__ import annotations

import dataclasses
import math

from clorch._core.settings.generator import Generator
from clorch._core.support.limits import finfo
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import empty
from clorch._runtime.ir import devices, dtypes
from clorch.llm._settings import real_number, require_sizes


@dataclasses.dataclass(frozen=True)
class Sampler:
    temperature: float
    top_k: int | None
    top_p: float | None

    def __post_init__(self) -> None:
        if not 0 <= real_number(self.temperature, "temperature") < math.inf:
            raise ValueError(f"temperature must be finite and at least 0, not {self.temperature}")
        if self.top_k is not None:
            require_sizes(top_k=self.top_k)
        if self.top_p is not None and not 0 < real_number(self.top_p, "top_p") <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, not {self.top_p}")

    def draw(self, shape: tuple[int, int], device: devices.device, generator: Generator | None) -> Tensor | None:
        """The randomness for one choice: the draws that `multinomial` would make. A greedy choice needs none."""
        if self.temperature == 0:
            return None
        return empty(shape, dtype=dtypes.float32, device=device).exponential_(generator=generator)

    def choose(self, logits: Tensor, waits: Tensor | None) -> Tensor:
        """One token for each row of `logits`, as a column."""
        if waits is None:
            return logits.argmax(-1, keepdim=True)
        logits = logits.to(dtypes.widened(logits.dtype))
        # With the best score at zero, no temperature can make one overflow.
        temperature = max(self.temperature, finfo(logits.dtype).tiny)
        scores = (logits - logits.amax(-1, keepdim=True)) / temperature
        # The first of exponential clocks to ring, where the rate of each is its token's weight.
        speeds = (scores.exp() / waits).nan_to_num(0.0)
        cutoff = self._cutoff(scores)
        return (speeds if cutoff is None else speeds.masked_fill(scores < cutoff, -1)).argmax(-1, keepdim=True)

    def _cutoff(self, scores: Tensor) -> Tensor | None:
        """Each row's lowest score that `top_k` and then `top_p` allow."""
        count = min(self.top_k or scores.shape[-1], scores.shape[-1])
        if self.top_p is None or self.top_p == 1:
            return None if count == scores.shape[-1] else scores.topk(count).values[:, -1:]
        best = scores.topk(count).values
        probabilities = best.softmax(-1)
        surplus = probabilities.cumsum(-1) - probabilities >= self.top_p
        return best.masked_fill(surplus, 0).amin(-1, keepdim=True)
