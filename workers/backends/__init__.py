"""Backends: the places where a tool's function can run."""
