"""Asking a model: the task, the messages, one model call, one turn, and the typed answer."""
