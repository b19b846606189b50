"""Where `fully_shard` lived before it became public."""
