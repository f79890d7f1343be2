"""The runtime: the nodes that a plan becomes, and the rules for when each may start."""
