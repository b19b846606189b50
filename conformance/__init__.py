"""Compares clorch with the installed PyTorch on PyTorch's own test samples. See docs/conformance.md."""
