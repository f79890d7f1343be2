"""Computing: the pure operations of the plan language, and what they may cost."""
