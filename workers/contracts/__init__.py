"""Contracts: what a tool takes and what it returns, checked at each call."""
