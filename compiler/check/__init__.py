"""Checking: from a syntax tree to the IR, or to an error that says what to change."""
