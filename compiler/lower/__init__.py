"""Lowering: from the IR to the nodes of a run."""
