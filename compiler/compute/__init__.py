"""The pure operations of the plan language, and the bounds on what they may cost."""
