"""Vectorized, threaded loops in C, for the few kernels that take most of a program's time on the CPU."""
