"""Ops that depend on the order of the elements' values."""
