"""The texts that a model is given about plans: the plan language, its grammar, and the results of a run."""
