"""Modules that split a batch over several devices or processes."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from clorch._core.support.missing import missing_names as _missing_names
from clorch.nn.parallel.data_parallel import DataParallel, data_parallel, parallel_apply, replicate
from clorch.nn.parallel.scatter_gather import gather, scatter

if _TYPE_CHECKING:
    from clorch.nn.parallel.distributed import DistributedDataParallel

__all__ = [
    "DataParallel",
    "DistributedDataParallel",
    "data_parallel",
    "gather",
    "parallel_apply",
    "replicate",
    "scatter",
]

__getattr__ = _missing_names(__name__, {"DistributedDataParallel": "distributed", "distributed": "distributed"})
