"""Finds the Python state that a call depends on. `clorch.jit` watches it, and a trace keeps it as it was."""
