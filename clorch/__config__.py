"""What clorch runs on, as text for a log."""

import importlib.metadata

from clorch import version
from clorch._core import hints
from clorch._core.missing import missing_names

__all__ = ["parallel_info", "show"]


def show() -> str:
    libraries = "".join(f"  - {name} {importlib.metadata.version(name)}\n" for name in ("jax", "jaxlib", "numpy"))
    return f"clorch {version.clorch}, following PyTorch {version.pytorch}, runs on:\n{libraries}"


def parallel_info() -> str:
    return (
        f"XLA sizes its own thread pools for {hints.cores()} cores. The hints are:\n"
        f"  - get_num_threads(): {hints.get_num_threads()}\n"
        f"  - get_num_interop_threads(): {hints.get_num_interop_threads()}\n"
    )


__getattr__ = missing_names(__name__)
