"""What `clorch.checkpoint` and `clorch.distributed.checkpoint` both store their state with."""
