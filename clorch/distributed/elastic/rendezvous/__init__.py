"""What can go wrong while the machines of a job meet."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.distributed.elastic.rendezvous import api
from clorch.distributed.elastic.rendezvous.api import *

__all__: list[str] = []
__all__ += api.__all__

__getattr__ = _missing_names(__name__)
