"""A run as strategies and callers see it: how it starts, its scopes and branches, and its result."""
