"""Writes the `.pyi` files that editors and type checkers read in place of the modules that gather ops."""
