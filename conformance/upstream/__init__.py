"""Runs PyTorch's own test files, unedited, under both libraries."""
