"""The scheduler runs a graph that grows while it runs. It knows nothing of tools, plans or models."""
