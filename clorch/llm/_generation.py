"""Continuing prompts one token at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from clorch import nn
from clorch._core.settings.generator import Generator, stream_for
from clorch._core.tensor import checks
from clorch._core.tensor.base import Tensor
from clorch._operators.construction import tensor
from clorch._operators.factories import empty
from clorch._runtime.ir import dtypes
from clorch._runtime.record import segment
from clorch._runtime.system.naming import package_of
from clorch.autograd.grad_mode import no_grad
from clorch.jit._function import CapturedFunction
from clorch.llm._cache import KVCache
from clorch.llm._sampling import Sampler
from clorch.nn.modules import _calling

Prompts = Tensor | Sequence[Sequence[int] | Tensor]

# A cache's length is rounded up to a multiple of this, so that calls of similar lengths share one compiled step.
_CACHE_BLOCK = 128


def generate(
    model: nn.Module,
    prompts: Prompts,
    max_new_tokens: int,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    stop_tokens: int | Iterable[int] = (),
    pad_token: int | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """The tokens that follow each prompt, as a (batch, up to `max_new_tokens`) tensor without the prompts.

    `model(input_ids, attention_mask=..., cache=...)` must return (batch, length, vocab_size) logits and keep its keys
    and values in the `KVCache`, and `model.config` must have `vocab_size` and `max_position_embeddings`.

    `prompts` are lists of token ids of any lengths, or the rows of a tensor. A `temperature` of 0 is greedy. Otherwise
    a token is drawn from the `top_k` likeliest, and of those from the fewest whose probability adds up to `top_p`. A
    row keeps its stop token, and continues with `pad_token` (by default the first stop token) until all have stopped.
    """
    sampler = Sampler(temperature, top_k, top_p)
    decoding = _Decoding(model, prompts, max_new_tokens, sampler, stop_tokens, pad_token, generator)
    steps = list(decoding)
    rows = [[tokens[row] for tokens in steps] for row in range(len(decoding.prompts))]
    return tensor(rows, dtype=dtypes.int64, device=decoding.device)


def stream(
    model: nn.Module,
    prompts: Prompts,
    max_new_tokens: int,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    stop_tokens: int | Iterable[int] = (),
    pad_token: int | None = None,
    generator: Generator | None = None,
) -> Iterator[Tensor]:
    """The columns of `generate`'s result, each computed when it is asked for."""
    sampler = Sampler(temperature, top_k, top_p)
    decoding = _Decoding(model, prompts, max_new_tokens, sampler, stop_tokens, pad_token, generator)
    return (tensor(tokens, device=decoding.device) for tokens in decoding)


class _Decoding:
    """One call's arguments, checked. Iterating over it runs the model, and gives each step's tokens."""

    def __init__(
        self,
        model: Any,
        prompts: Prompts,
        max_new_tokens: int,
        sampler: Sampler,
        stop_tokens: int | Iterable[int],
        pad_token: int | None,
        generator: Generator | None,
    ) -> None:
        self.model, self.sampler, self.generator = model, sampler, generator
        self.vocab_size, self.context = _limits(model)
        self.modules = list(model.modules())
        self.device = next(model.parameters(), empty(0)).device
        stream_for(generator, self.device)  # Refuses a generator for another device.
        self.prompts = _checked_prompts(prompts, self.vocab_size)
        self.max_new_tokens = checks.integer(max_new_tokens, "max_new_tokens")
        longest = max(map(len, self.prompts))
        if self.max_new_tokens < 0:
            raise ValueError(f"max_new_tokens must be at least 0, not {max_new_tokens}")
        if longest + self.max_new_tokens > self.context:
            raise ValueError(
                f"A prompt of {longest} tokens and {max_new_tokens} new ones exceed the model's "
                f"max_position_embeddings, {self.context}"
            )
        stop_tokens = _as_python(stop_tokens)
        stops = stop_tokens if isinstance(stop_tokens, Iterable) else [stop_tokens]
        self.stop_tokens = _checked_ids(stops, "stop_tokens", self.vocab_size)
        self.pad_token = [*self.stop_tokens, 0][0] if pad_token is None else checks.integer(pad_token, "pad_token")

    def __iter__(self) -> Iterator[list[int]]:
        if not self.max_new_tokens:
            return
        with self._evaluating():
            cache, tokens = self._prefill()

        def step(tokens: Tensor, waits: Tensor | None) -> Tensor:
            """Reads no value, and depends on nothing that changes but tensors, so it is one program for every token."""
            logits = self.model(tokens, attention_mask=None, cache=cache)
            return self.sampler.choose(logits[:, -1], waits)

        advance = CapturedFunction(step) if _runs_no_users_code(self.modules) else step
        stopped = [False] * len(self.prompts)
        for _ in range(self.max_new_tokens):
            with self._evaluating():
                waits = self.sampler.draw((len(stopped), self.vocab_size), self.device, self.generator)
                tokens = advance(tokens, waits)
            # A row that has stopped is still fed its own choices, so the pad token need not be in the vocabulary.
            chosen = [token for (token,) in tokens.tolist()]
            yield [self.pad_token if done else token for token, done in zip(chosen, stopped, strict=True)]
            stopped = [done or token in self.stop_tokens for token, done in zip(chosen, stopped, strict=True)]
            if all(stopped):
                return

    def _prefill(self) -> tuple[KVCache, Tensor]:
        """Cache all but each prompt's last token, and return those.

        Nothing needs this call's logits, so they are never computed. Padding goes on the left, and there is always a
        column to cache, so that the buffers exist before the first step.
        """
        width = max(2, *map(len, self.prompts))
        padded = [[0] * (width - len(prompt)) + prompt for prompt in self.prompts]
        real = [[column >= width - len(prompt) for column in range(width - 1)] for prompt in self.prompts]
        needed = width + self.max_new_tokens - 1
        cache = KVCache(len(padded), min(needed + -needed % _CACHE_BLOCK, self.context), device=self.device)
        input_ids = tensor([row[:-1] for row in padded], device=self.device)
        shape = self.model(input_ids, attention_mask=tensor(real, device=self.device), cache=cache).shape
        if shape != (expected := (len(padded), width - 1, self.vocab_size)):
            raise RuntimeError(f"The model must return logits of shape {list(expected)}, not {list(shape)}")
        if not cache._layers:
            raise RuntimeError("The model did not use the cache. It must call cache.advance() and cache.update()")
        segment.flush()
        return cache, tensor([row[-1:] for row in padded], device=self.device)

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        """This is entered for each step, so the caller of `stream` has its own modes between tokens."""
        training = [module for module in self.modules if module.training]
        try:
            for module in training:
                module.training = False
            with no_grad():
                yield
        finally:
            for module in training:
                module.training = True


def _runs_no_users_code(modules: Sequence[nn.Module]) -> bool:
    """A replay skips Python, which must not happen to a user's hook or layer."""
    hooks = [_calling._global_forward_hooks, _calling._global_forward_pre_hooks]
    hooks += [table for module in modules for table in (module._forward_hooks, module._forward_pre_hooks)]
    forwards = [forward for module in modules for forward in (module.forward, type(module).forward)]
    sources = {package_of(getattr(forward, "__module__", None)) for forward in forwards}
    return not any(hooks) and sources == {"clorch"}


def _limits(model: Any) -> tuple[int, int]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"argument 'model' must be Module, not {type(model).__name__}")
    try:
        return model.config.vocab_size, model.config.max_position_embeddings
    except AttributeError:
        raise TypeError(
            f"To generate from {type(model).__name__}, it needs a config with vocab_size and max_position_embeddings"
        ) from None


def _as_python(given: Any) -> Any:
    return given.tolist() if hasattr(given, "tolist") else given


def _checked_prompts(prompts: Prompts, vocab_size: int) -> list[list[int]]:
    prompts = _as_python(prompts)
    rows = [_as_python(prompt) for prompt in prompts] if isinstance(prompts, Iterable) else [prompts]
    for row in rows:
        if isinstance(row, str) or not isinstance(row, Sequence):
            raise TypeError(f"Each prompt must be a list of token ids, not {type(row).__name__}. Pass one as [ids]")
    if not rows or not all(rows):
        raise ValueError("There must be at least one prompt, and each needs at least one token")
    return [_checked_ids(row, "prompts", vocab_size) for row in rows]


def _checked_ids(given: Iterable[Any], name: str, vocab_size: int) -> list[int]:
    ids = [checks.integer(token, name) for token in given]
    for token in ids:
        if not 0 <= token < vocab_size:
            raise IndexError(f"Token {token} in {name} is out of range for a vocabulary of {vocab_size}")
    return ids
