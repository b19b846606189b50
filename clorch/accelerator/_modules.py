"""Finds the module for a type of device."""

from __future__ import annotations

import importlib
from types import ModuleType

from clorch._runtime.ir import devices


def get_device_module(device: devices.device | str | None = None) -> ModuleType:
    """`torch.cuda`, `torch.cpu` or the like. None means the accelerator if there is one."""
    if not isinstance(device, devices.device | str | None):
        raise RuntimeError(f"Invalid value of device '{device}', expect torch.device, str, or None")
    name = devices.device("auto" if device is None else device).type
    if name not in ("cpu", "cuda", "mps", "xpu"):
        raise RuntimeError(f"Device '{name}' has no module: there is no 'torch.{name}'")
    return importlib.import_module(f"clorch.{name}")
