"""Puts a prompt and its labelled sections together as messages."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from planstream.asking.task import Task
from planstream.compiler.text import as_text, cut, without_tags
from planstream.models.attachments import with_text
from planstream.models.protocol import Message, text_of, user_message


def to_text(value: Any, most: int | None = None) -> str:
    """A value for a model to read: a string as it is, and any other as JSON, cut to `most` characters."""
    return as_text(value) if most is None else cut(as_text(value), most)


def paragraphs(*texts: str) -> str:
    """The texts that are not empty, with a blank line between each two."""
    return "\n\n".join(text.strip() for text in texts if text)


def compose(
    prompt: str, sections: Mapping[str, Any], room: int, veil: Callable[[str], str] = str
) -> list[Message]:
    """A `Task` among the sections brings its instructions and history. An empty section is left out."""
    task = next((value for value in sections.values() if isinstance(value, Task)), Task(""))
    texts = {
        label.replace("_", " ").capitalize(): v.text if isinstance(v, Task) else cut(veil(as_text(v)), room)
        for label, v in sections.items()
        if v is not None
    }
    body = paragraphs(*(f"{label}:\n{text}" for label, text in texts.items() if text))
    if not (body or task.parts):
        return [user_message(prompt)]
    return [
        {"role": "system", "content": paragraphs(prompt, task.instructions)},
        *task.history,
        task.message(body),
    ]


def words_of(history: Iterable[Message]) -> Iterator[Message]:
    """Native calls as text, since a request that offers no tools may not be allowed to hold any."""
    for message in history:
        if message["role"] == "tool":
            yield with_text(
                {"role": "user", "content": message.get("content")},
                f"Result: {without_tags(text_of(message))}",
            )
        elif calls := message.get("tool_calls"):
            called = (
                f"Called {call['function']['name']} with {call['function']['arguments']}" for call in calls
            )
            yield {"role": "assistant", "content": paragraphs(text_of(message), *called)}
        else:
            yield message
