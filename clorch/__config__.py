"""What clorch runs on, as text for a log."""

import importlib.metadata

from clorch import version
from clorch._core.settings import thread_settings
from clorch._core.support.missing import missing_names
from clorch._runtime.system import thread_count

__all__ = ["parallel_info", "show"]


def show() -> str:
    libraries = "".join(f"  - {name} {importlib.metadata.version(name)}\n" for name in ("jax", "jaxlib", "numpy"))
    return f"clorch {version.clorch}, following PyTorch {version.pytorch}, runs on:\n{libraries}"


def parallel_info() -> str:
    return (
        f"This process may use {thread_count.cores()} cores. The settings are:\n"
        f"  - get_num_threads(): {thread_settings.get_num_threads()}\n"
        f"  - get_num_interop_threads(): {thread_settings.get_num_interop_threads()}\n"
    )


__getattr__ = missing_names(__name__)
