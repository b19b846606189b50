"""Makes `import torch` resolve to clorch."""

from clorch._launcher.aliases import install

__all__ = ["install"]
