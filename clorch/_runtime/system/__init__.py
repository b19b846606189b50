"""What the runtime needs of the process: signals, exit, the allocator, threads and files."""
