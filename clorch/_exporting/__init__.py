"""The ways by which a model leaves clorch. Each starts from a graph of named kernels."""
