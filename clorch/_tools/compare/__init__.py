"""`clorch compare`: runs a script on PyTorch and on clorch, and reports where they first differ."""
