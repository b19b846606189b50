"""NVIDIA's management library, which knows the GPUs without starting CUDA. CUDA does not survive a fork."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
from typing import Any


@functools.cache
def library() -> Any:
    """None if its binding is not installed, or there is no driver."""
    if importlib.util.find_spec("pynvml") is None:
        return None
    nvml = importlib.import_module("pynvml")
    try:
        nvml.nvmlInit()
    except nvml.NVMLError:
        return None
    return nvml


def visible() -> list[Any] | None:
    """A handle for each GPU that CUDA will see, or None if only CUDA can tell."""
    if (nvml := library()) is None:
        return None
    handles = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    if names is None:
        return handles
    if "MIG-" in names:
        return None
    chosen: list[int] = []
    for name in map(str.strip, names.split(",")):
        if name.startswith("GPU-"):
            found = [at for at, handle in enumerate(handles) if nvml.nvmlDeviceGetUUID(handle).startswith(name)]
        else:
            found = [int(name)] if name.isdecimal() and int(name) < len(handles) else []
        if len(found) != 1:  # CUDA keeps those before the first that is not valid.
            break
        if found[0] in chosen:
            return []
        chosen += found
    return [handles[index] for index in chosen]
