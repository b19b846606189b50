"""Where kernels wait to run: segments, captures and batches."""
