"""`torch.compile`, the ways to turn it off, and the annotations for PyTorch's tracer, which need do nothing."""

from typing import Any as _Any

from clorch._core.support.missing import missing_names as _missing_names
from clorch._runtime.execute import accelerating as _accelerating
from clorch._runtime.execute import earning as _earning
from clorch._runtime.record import capture as _capture
from clorch.compiler import _inputs
from clorch.compiler._compile import compile, disable
from clorch.compiler._stances import BACKENDS as _BACKENDS
from clorch.compiler._stances import set_stance


def allow_in_graph(fn: _Any) -> _Any:
    return fn


assume_constant_result = allow_in_graph


def is_compiling() -> bool:
    """Whether a model is being made a pure function, for which libraries avoid reading tensors' values."""
    return _capture.purity() is not None


is_exporting = is_compiling


def is_dynamo_compiling() -> bool:
    return False


def list_backends(exclude_tags: tuple[str, ...] = ("debug", "experimental")) -> list[str]:
    return sorted(name for name in _BACKENDS if not (name.endswith("eager") and "debug" in (exclude_tags or ())))


def reset() -> None:
    """Forget which programs have repeated. What was compiled stays in the cache."""
    _earning.forget()
    _accelerating.forget()
    _inputs.forget()


def cudagraph_mark_step_begin() -> None:
    """Results never share memory between steps, so there is nothing to mark."""


__getattr__ = _missing_names(__name__)
