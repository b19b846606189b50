"""Sizes that change, on an accelerator: one executable serves every size up to the capacity of its buffers."""
