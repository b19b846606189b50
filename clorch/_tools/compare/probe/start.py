"""Run by its path, this loads its package without those around it, so that PyTorch's process has no clorch in it."""

import importlib
import os
import sys
import types

_PACKAGE = "clorch._tools.compare.probe"

if __name__ == "__main__":
    package = sys.modules[_PACKAGE] = types.ModuleType(_PACKAGE)
    package.__path__ = [os.path.dirname(os.path.abspath(__file__))]
    importlib.import_module(f"{_PACKAGE}.process").main(sys.argv[1])
