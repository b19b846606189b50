"""How tensors pass through vmap, forward mode and sharding."""
