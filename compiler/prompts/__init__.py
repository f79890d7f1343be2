"""What a model is told: the plan language, its grammar, and the results of a run."""
