"""Child processes find this on PYTHONPATH, ahead of any real PyTorch. It replaces itself with clorch."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path

del sys.modules[__name__]

if "clorch" not in sys.modules:
    # The parent's copy, which this process may not have on its path.
    spec = importlib.machinery.PathFinder.find_spec("clorch", [str(Path(__file__).parents[5])])
    assert spec is not None and spec.loader is not None
    sys.modules["clorch"] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules["clorch"])
    except BaseException:
        del sys.modules["clorch"]
        raise

sys.modules["clorch"].install()
