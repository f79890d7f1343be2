"""The prompts for a ReAct actor that writes its actions as text."""

from planstream.models import Message

TEXT = """\
Do the task step by step. Write one thought and an action, then stop. An observation will follow.

Thought: what you know, and what you need next
Action: tool(name="value")

Actions that do not depend on each other may come on consecutive lines. When you have the answer, write:

Action: Finish[the answer]"""

TEXT_FILTER = """\
Ask only for what you need. keep(tool(...), "id", "items.sku") gives only those fields, and
extract(tool(...), year=int, late=bool) reads such fields out of a text."""

_TOOLS = "height(peak: str) -> int\nage(person: str) -> int"
# A small model follows an example better than rules. Three longer ones made it no better.
SMALL_EXAMPLE: list[Message] = [
    {"role": "user", "content": f"Tools:\n{_TOOLS}\n\nQuestion: How high is Etna?"},
    {"role": "assistant", "content": 'Thought: I need the height of Etna.\nAction: height(peak="Etna")'},
    {"role": "user", "content": "Observation: 3403"},
    {"role": "assistant", "content": "Thought: I have the height.\nAction: Finish[Etna is 3403 m high.]"},
]
