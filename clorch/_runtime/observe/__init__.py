"""What ran, for how long, and at which of the user's lines."""
