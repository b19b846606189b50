"""Times plain PyTorch programs on PyTorch and on clorch."""
