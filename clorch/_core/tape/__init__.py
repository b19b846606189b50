"""How an op is differentiated: the graph, pullbacks and the backward pass."""
