"""The libraries that people use with PyTorch, run unedited on it and on clorch."""
