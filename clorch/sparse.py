"""clorch has no sparse layouts. Each function here says so."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch._operators.arranging.strided_only import refusal as _refusal

__all__ = ["addmm", "log_softmax", "mm", "sampled_addmm", "softmax", "spdiags", "spsolve", "sum"]

__getattr__ = _missing_names(__name__)

addmm = _refusal("sparse.addmm")
log_softmax = _refusal("sparse.log_softmax")
mm = _refusal("sparse.mm")
sampled_addmm = _refusal("sparse.sampled_addmm")
softmax = _refusal("sparse.softmax")
spdiags = _refusal("sparse.spdiags")
spsolve = _refusal("sparse.spsolve")
sum = _refusal("sparse.sum")
