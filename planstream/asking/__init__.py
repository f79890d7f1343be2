"""The parts needed to ask a model: the task, the messages, a model call, its reply, and the typed answer."""
