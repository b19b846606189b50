"""The settings of `torch.save` and `torch.load`."""

from clorch.utils.serialization import config as config
