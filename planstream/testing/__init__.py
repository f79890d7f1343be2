"""Aids for tests: a scripted model, recordings of a real one, and `replay`, which plays a stored run."""

from planstream.testing.recording import Recording
from planstream.testing.replaying import replay
from planstream.testing.scripted import ScriptedModel

__all__ = ["Recording", "ScriptedModel", "replay"]
