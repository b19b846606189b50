"""Child processes find this on PYTHONPATH, ahead of any real torchvision. It replaces itself with clorch.vision."""

import sys

import torch

sys.modules[__name__] = torch.vision
