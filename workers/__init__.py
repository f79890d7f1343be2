"""Tools, their contracts, and where their calls run. Knows nothing of plans or models."""
