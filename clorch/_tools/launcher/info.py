"""`python -m clorch info`: what a bug report needs."""

from __future__ import annotations

import argparse
import importlib.metadata
import platform

from clorch import cuda, version
from clorch._core.tensor.fields import IS_COMPILED
from clorch._runtime.execute import disk, policy
from clorch._runtime.ir import devices
from clorch._runtime.loops import library
from clorch._runtime.system.backends import accelerators
from clorch._runtime.system.thread_count import cores


def main(arguments: list[str]) -> int:
    description = "Show the versions, devices and settings that a bug report needs."
    argparse.ArgumentParser("clorch info", description=description).parse_args(arguments)
    rows = {
        "clorch": f"{version.clorch}, following PyTorch {version.pytorch}",
        "python": f"{platform.python_version()} on {platform.platform()}",
        **{package: importlib.metadata.version(package) for package in ("jax", "jaxlib", "numpy")},
        "plug-ins": ", ".join(accelerators()) or "none",
        "cpu": f"{platform.machine()}, {cores()} cores",
        **{f"cuda:{index}": _described(index) for index in range(cuda.device_count())},
        "auto": str(devices.resolve("auto")),
        "recorder": "compiled" if IS_COMPILED else "uncompiled, which is slower: install clorch with a C compiler",
        "loops": library.variant or "none, so NumPy does their work more slowly",
        "executor": policy.executor,
        "cache": str(disk.folder()),
    }
    for name, text in rows.items():
        print(f"{name:<10}{text}")
    return 0


def _described(index: int) -> str:
    card = cuda.get_device_properties(index)
    capability = f", compute capability {card.major}.{card.minor}" if card.major else ""
    memory = f", {card.total_memory / 2**30:.1f} GiB usable" if card.total_memory else ""
    return card.name + capability + memory
