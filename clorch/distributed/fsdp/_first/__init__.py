"""The first FSDP's interface, on top of `fully_shard`."""
