"""This package holds tools, their contracts, and the places where their calls run.

It knows nothing of plans or models.
"""
