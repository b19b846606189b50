"""Makes `import torch` resolve to clorch."""

from clorch._tools.launcher.aliases import install

__all__ = ["install"]
