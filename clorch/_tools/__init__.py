"""What runs and inspects a user's program: the launcher, `check`, `compare`, `explain` and notebooks."""
