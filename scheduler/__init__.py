"""A graph that grows while it runs. Knows nothing of tools, plans or models."""
