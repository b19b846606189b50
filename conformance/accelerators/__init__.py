"""What can be known of a GPU and a TPU without one, from XLA's own compilers."""
