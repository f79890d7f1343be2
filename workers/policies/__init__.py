"""Policies: the steps that a tool's options put around its calls, one to a file."""
