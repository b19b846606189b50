"""The streams behind generators: PyTorch's own on the CPU, and JAX's counter-based one on a GPU."""

from __future__ import annotations

import math
import struct
import threading
from typing import Any

import numpy as np

from clorch._runtime.ir import dtypes
from clorch._runtime.loops.library import loops
from clorch._runtime.record import capture
from clorch._runtime.system.deferred import jax

# Python works out this many samples sooner than NumPy does.
FEW = 4

_BLOCK = 624
_NORMAL_BLOCK = 16
_UNREPEATABLE = "draws from a distribution whose sampler needs the host. Draw outside the function, and pass it in"
_NO_WORDS = np.zeros(_BLOCK, np.uint32)

# The bytes of PyTorch's CPU state.
_STATE = np.dtype(
    [
        ("seed", "u8"),
        ("left", "i4"),
        ("seeded", "i4"),
        ("next", "u8"),
        ("key", "u8", _BLOCK),
        ("normal_x", "f8"),
        ("normal", "f8"),
        ("normal_rho", "f8"),
        ("has_normal", "i4"),
        ("gap", "i4"),
        ("float_normal", "f4"),
        ("has_float_normal", "u1"),
    ],
    align=True,
)


def _blocks_after(key: Any, position: int, count: int, engine: Any) -> Any:
    """The words from this position in the key's block on, by NumPy. `key` becomes that of the last block."""
    engine.set_state(("MT19937", key, position, 0, 0.0))
    words = engine.randint(0, 2**32, count * _BLOCK, dtype=np.uint32)
    key[...] = engine.get_state(legacy=False)["state"]["key"]
    return words


class Twister:
    """MT19937, consumed exactly as PyTorch's CPU generator consumes it.

    Words are made in whole blocks, and the last one is kept, so a small draw is a slice.
    """

    def __init__(self, seed: int) -> None:
        self._lock = threading.Lock()
        self._engine = np.random.RandomState(0)
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        with self._lock:
            self.seed = seed
            self._engine.seed(seed & 0xFFFFFFFF)
            self._key = self._engine.get_state(legacy=False)["state"]["key"].copy()
            self._block, self._used = _NO_WORDS, _BLOCK
            self.spare_normal: float | None = None
            # No op draws this one, but a state that came from PyTorch must go back unchanged.
            self._spare_float_normal = (0.0, 0)

    def state(self) -> bytes:
        state = np.zeros((), _STATE)
        with self._lock:
            state["seed"], state["seeded"] = self.seed, 1
            state["key"] = self._key
            state["left"], state["next"] = _BLOCK + 1 - self._used, 0 if self._block is _NO_WORDS else self._used
            state["normal"], state["has_normal"] = self.spare_normal or 0.0, self.spare_normal is not None
            state["float_normal"], state["has_float_normal"] = self._spare_float_normal
        return state.tobytes()

    def restore(self, data: bytes) -> None:
        if len(data) != _STATE.itemsize:
            raise RuntimeError(f"Expected a CPU generator state of size {_STATE.itemsize}, but found size {len(data)}")
        state = np.frombuffer(data, _STATE)[0]
        if not (state["seeded"] and 0 < state["left"] <= _BLOCK and state["next"] <= _BLOCK):
            raise RuntimeError("Invalid mt19937 state")
        with self._lock:
            self.seed, self._used = int(state["seed"]), _BLOCK + 1 - int(state["left"])
            fresh = self._used == _BLOCK and state["next"] == 0
            self._key = state["key"].astype(np.uint32)
            self._block = _NO_WORDS if fresh else _blocks_after(self._key, 0, 1, self._engine)
            self.spare_normal = float(state["normal"]) if state["has_normal"] else None
            self._spare_float_normal = (float(state["float_normal"]), int(state["has_float_normal"]))

    def _blocks(self, count: int) -> Any:
        if loops is None:
            return _blocks_after(self._key, _BLOCK, count, self._engine)
        words = np.empty(count * _BLOCK, np.uint32)
        loops.twist(self._key.view(np.uint8), words.view(np.uint8))
        return words

    def words(self, count: int) -> Any:
        """The next 32-bit words. Do not write to them."""
        capture.refuse(_UNREPEATABLE)
        with self._lock:
            start, missing = self._used, self._used + count - _BLOCK
            if missing <= 0:
                self._used += count
                return self._block[start : start + count]
            fresh = self._blocks(-(-missing // _BLOCK))
            words = np.concatenate((self._block[start:], fresh[:missing]))
            self._block, self._used = fresh[-_BLOCK:].copy(), (missing - 1) % _BLOCK + 1
            return words

    def long_words(self, count: int) -> Any:
        """The next 64-bit words, whose high halves come first in the stream."""
        pairs = self.words(2 * count).view("<u8")
        joined = pairs << 32
        joined |= pairs >> 32
        return joined

    def precision(self, dtype: dtypes.dtype) -> dtypes.dtype:
        """The dtype in which samples that end up as `dtype` are worked out, where the distribution leaves it open."""
        return dtypes.float64

    def uniform(self, count: int, dtype: dtypes.dtype) -> Any:
        """Samples from [0, 1), in float32 or float64."""
        if dtype is dtypes.float64:
            bits = self.long_words(count)
            bits &= 2**53 - 1
            return bits.view(np.int64) * 2.0**-53
        if count <= FEW:
            return np.array([word % 2**24 * 2.0**-24 for word in self.words(count).tolist()], np.float32)
        samples = (self.words(count) & 0xFFFFFF).view(np.int32).astype(np.float32)
        samples *= 2.0**-24
        return samples

    def trials(self, count: int, dtype: dtypes.dtype, p: Any) -> Any:
        """Whether each of `count` samples from [0, 1) is below `p`."""
        if loops is None:
            return self.uniform(count, dtypes.float64) < p
        outcomes = np.empty(count, bool)
        loops.are_below(outcomes, self.words(2 * count).view(np.uint8), p)
        return outcomes

    def normal(self, count: int, dtype: dtypes.dtype, in_blocks: bool) -> Any:
        """Standard normal samples by the Box-Muller transform, in float32 or float64."""
        if not in_blocks or count < _NORMAL_BLOCK:
            return self._normal_pairs(count)
        wide, extra = dtypes.widened(dtype), count % _NORMAL_BLOCK
        samples = _to_normal(self.uniform(count - extra, wide))
        if not extra:
            return samples
        # One more block covers the last 16 elements. Except for half types, the extra ones use up numbers first.
        if wide is dtype:
            self.uniform(extra, wide)
        return np.concatenate((samples[: count - _NORMAL_BLOCK], _to_normal(self.uniform(_NORMAL_BLOCK, wide))))

    def _normal_pairs(self, count: int) -> Any:
        spare = [] if self.spare_normal is None else [self.spare_normal]
        uniform = self.uniform((count - len(spare) + 1) // 2 * 2, dtypes.float64)
        pairs = np.sqrt(-2 * np.log1p(-uniform[1::2])) * np.exp(2j * math.pi * uniform[::2])
        samples = np.concatenate((spare, pairs.view(np.float64))) if spare else pairs.view(np.float64)
        self.spare_normal = float(samples[-1]) if len(samples) > count else None
        return samples[:count]

    def permutation(self, count: int) -> Any:
        """A Fisher-Yates shuffle, from the front."""
        places = np.arange(max(count - 1, 0))
        partners = places + self.words(len(places)) % (count - places)
        order = list(range(count))
        for place, partner in enumerate(partners.tolist()):
            order[place], order[partner] = order[partner], order[place]
        return np.array(order, np.int64)


def _to_normal(uniform: Any) -> Any:
    """Transform in place. In each block, the first half gives the radii and the second the angles."""
    blocks = uniform.reshape(-1, 2, _NORMAL_BLOCK // 2)
    radius, angle = np.sqrt(-2 * np.log(1 - blocks[:, 0])), 2 * math.pi * blocks[:, 1]
    np.multiply(radius, np.cos(angle), out=blocks[:, 0])
    np.multiply(radius, np.sin(angle), out=blocks[:, 1])
    return uniform


class Counter:
    """A GPU generator's state. Each draw takes the next offset, from which its kernel makes a `KeyedStream`."""

    _FORMAT = struct.Struct("QQ")
    # PyTorch's offsets are multiples of four.
    STEP = 4

    def __init__(self, seed: int) -> None:
        self._lock = threading.Lock()
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        self.seed, self.offset = seed, 0

    def state(self) -> bytes:
        return self._FORMAT.pack(self.seed, self.offset)

    def restore(self, data: bytes) -> None:
        if len(data) != self._FORMAT.size:
            raise RuntimeError(
                f"Expected a CUDA generator state of size {self._FORMAT.size}, but found size {len(data)}"
            )
        self.seed, self.offset = self._FORMAT.unpack(data)

    def advance(self) -> tuple[int, int]:
        """The seed and offset for one draw, as signed 64-bit integers."""
        capture.refuse(_UNREPEATABLE)
        with self._lock:
            seed, offset = struct.unpack("qq", self.state())
            self.offset = (self.offset + self.STEP) % 2**64
        return seed, offset


class KeyedStream:
    """What `Twister` offers to distributions, for one draw inside a kernel."""

    def __init__(self, seed: Any, offset: Any) -> None:
        key = jax.random.key(seed, impl="threefry2x32")
        self._key = jax.random.fold_in(jax.random.fold_in(key, offset >> 32), offset)

    def words(self, count: int) -> Any:
        return jax.random.bits(self._key, (count,), np.uint32)

    def long_words(self, count: int) -> Any:
        return jax.random.bits(self._key, (count,), np.uint64)

    def precision(self, dtype: dtypes.dtype) -> dtypes.dtype:
        return dtype if dtype is dtypes.float64 else dtypes.float32

    def uniform(self, count: int, dtype: dtypes.dtype) -> Any:
        return jax.random.uniform(self._key, (count,), dtype._numpy)

    def trials(self, count: int, dtype: dtypes.dtype, p: Any) -> Any:
        return self.uniform(count, self.precision(dtype)) < p

    def normal(self, count: int, dtype: dtypes.dtype, in_blocks: bool) -> Any:
        return jax.random.normal(self._key, (count,), dtypes.widened(dtype)._numpy)

    def permutation(self, count: int) -> Any:
        return jax.random.permutation(self._key, count)

    def poisson(self, rates: Any) -> Any:
        return jax.random.poisson(self._key, rates)

    def gamma(self, shapes: Any) -> Any:
        return jax.random.gamma(self._key, shapes, dtype=shapes.dtype)

    def binomial(self, counts: Any, p: Any) -> Any:
        return jax.random.binomial(self._key, counts, p, dtype=p.dtype)


Stream = Twister | KeyedStream
