"""The Tensor: its fields, views, writes and text."""
