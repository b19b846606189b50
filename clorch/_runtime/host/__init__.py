"""Kernels on NumPy: the interpreter of jaxprs, and its rules."""
