"""How an op is defined, planned and carried out."""
