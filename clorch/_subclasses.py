"""The class by which libraries tell that PyTorch's compiler is tracing them."""

from clorch._core.support.missing import missing_names
from clorch._core.support.refusals import Refused


class FakeTensor(Refused, reason="clorch has no fake tensors. Use the meta device"):
    pass


__getattr__ = missing_names(__name__)
