"""Compares agents on the same tasks: whether they are as often right, and what each spends."""
