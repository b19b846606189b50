"""The agent that `torchrun` is: it meets those of the other machines, and starts, watches and restarts its ranks."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.distributed.launcher.api import LaunchConfig, elastic_launch, launch_agent

__all__ = ["LaunchConfig", "elastic_launch", "launch_agent"]

__getattr__ = _missing_names(__name__)
