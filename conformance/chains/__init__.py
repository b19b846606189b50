"""Random chains of ops on awkward data, which find what a compiler changes where ops meet."""
