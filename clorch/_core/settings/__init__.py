"""PyTorch's process-wide switches and generators."""
