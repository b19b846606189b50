"""The settings that change what a device computes. A program is compiled for one choice of them."""

from __future__ import annotations

from typing import NamedTuple


class Numerics(NamedTuple):
    tf32_products: bool = False
    tf32_convolutions: bool = False
    deterministic: bool = False
    on_cpu: bool = False
    one_thread: bool = False


EXACT, EXACT_ON_ONE_THREAD = Numerics(on_cpu=True), Numerics(on_cpu=True, one_thread=True)

on_accelerators = Numerics(tf32_convolutions=True)
