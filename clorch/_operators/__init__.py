"""The ops, one file for each family. A file's `__all__` lists the functions that it adds to `clorch`."""
