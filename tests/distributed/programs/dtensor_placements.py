"""`dtensor_placements.py FOLDER` saves the placements that PyTorch gives each case, with a group that sends nothing."""

import contextlib
import pickle
import sys
from pathlib import Path

import torch.distributed as dist
from dtensor_ops import CASES, placements
from torch.distributed.device_mesh import init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
mesh, found = init_device_mesh("cpu", (2,)), {}
for case in CASES:
    if "attention" in case:  # On the CPU, PyTorch searches its decomposition for minutes.
        continue
    with contextlib.suppress(Exception):  # PyTorch has no rule for some.
        found[case] = placements(case, mesh)
Path(sys.argv[1], "0.pickle").write_bytes(pickle.dumps(found))
