"""The engines whose numbers dynamically quantized layers give. The two agree."""

from typing import Any

from clorch._core.support.missing import missing_names
from clorch.backends._flags import add_properties

__all__ = ["engine", "supported_engines"]

engine: str
supported_engines = ["x86", "fbgemm"]
_chosen = {"engine": "x86"}


def _set_engine(module: Any, engine: str) -> None:
    if engine not in supported_engines:
        raise RuntimeError(f"clorch quantizes as 'x86' and 'fbgemm' do, so the engine cannot be {engine!r}")
    _chosen["engine"] = engine


add_properties(__name__, engine=property(lambda module: _chosen["engine"], _set_engine))

__getattr__ = missing_names(__name__)
