"""Scripted, traced and frozen code. It runs as Python, on the state that TorchScript would have kept."""
