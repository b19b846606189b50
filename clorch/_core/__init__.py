"""The Tensor, its views and writes, the tape, and the way an op is defined."""
