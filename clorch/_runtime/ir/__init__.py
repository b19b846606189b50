"""How work is described: dtypes, devices, layouts, kernels and programs."""
