"""The `Task` class, which holds what a strategy is asked to do."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from planstream.asking.notes import note_of, noted
from planstream.asking.output import OutputType, output_of
from planstream.models.attachments import (
    Part,
    as_part,
    attachments_of,
    from_part,
    holds_tool_files,
    inline,
    with_text,
)
from planstream.models.protocol import Message, text_of, user_message
from planstream.scheduler.errors import LimitExceeded
from planstream.workers.documents import Document
from planstream.workers.images import Image

Asked: TypeAlias = str | Sequence[str | Image | Document]  # a task as a caller gives it
Content: TypeAlias = str | list[Part]  # the same as JSON

MOST_CHARACTERS = 4_000_000  # of one message, which is about the largest window that a model has
MOST_BYTES = 50_000_000  # of its files together, which is the most that a provider takes


@dataclass(frozen=True, slots=True)
class Task:
    """A request for a strategy to carry out, with its context and the type of answer that is wanted.

    Attributes:
        text: The task, in words.
        history: The turns of the conversation before it.
        instructions: The agent's own.
        output: The type of the answer. `Scope.ask` takes it in place of a type.
        parts: If it came with images or documents, all that it came as, in order.
    """

    text: str
    history: Sequence[Message] = ()
    instructions: str = ""
    output: OutputType = field(default_factory=lambda: output_of(str))
    parts: Sequence[Part] = field(default=(), repr=False)

    @classmethod
    def of(
        cls,
        asked: Asked,
        history: Sequence[Message],
        instructions: str = "",
        output: OutputType | None = None,
    ) -> Task:
        content = content_of(asked)
        earlier = [noted(m, attached=True) if _has_callers_files(m) else m for m in history]
        parts = () if isinstance(content, str) else content
        return cls(text_of({"content": content}), earlier, instructions, output or output_of(str), parts)

    @property
    def attachments(self) -> list[Image | Document]:
        """The images and documents that came with it. Each model that is given the task is given these."""
        return [item for item in map(from_part, self.parts) if not isinstance(item, str)]

    @property
    def variables(self) -> dict[str, Image | Document]:
        """Those files under the names by which a plan or code passes them to a tool."""
        return {file.name.partition(".")[0]: file for file in self.attachments}

    def how_to_pass_files(self, *, native: bool = False) -> str:
        names = ", ".join(f'"${name}"' if native else name for name in self.variables)
        return names and f"To pass one of the task's files to a tool, write its variable. In order: {names}."

    def message(self, text: str | None = None) -> Message:
        """The user's message that gives the task, or `text` about it."""
        text = self.text if text is None else text
        if not self.parts:
            return noted(user_message(text), kind="task")
        return noted(
            with_text({"role": "user", "content": list(self.parts)}, text), kind="task", attached=True
        )

    def with_note(self, note: str) -> Task:
        """The same task, with a paragraph added."""
        return dataclasses.replace(self, text=f"{self.text}\n\n{note}") if note else self

    def part(self, text: str, output_type: Any = str) -> Task:
        """Another task for the same agent, in the same conversation."""
        return dataclasses.replace(self, text=text, output=output_of(output_type))


def content_of(asked: object) -> Content:
    """A caller's task as JSON. Raises `TypeError` or `ValueError` if it is not a task."""
    if isinstance(asked, str):
        return asked
    items: Sequence[Any] = asked if isinstance(asked, list | tuple) else [None]
    for item in items:
        if not isinstance(item, str | Image | Document):
            found = f"a list that holds {type(item).__name__}" if items is asked else type(asked).__name__
            raise TypeError(
                f"the task must be a str, or a list of str, Image and Document, not {found}. "
                "Pass earlier turns as history=..."
            )
        if not isinstance(item, str):
            _check_file(item)
    if not items:
        raise ValueError("the task is an empty list. Put a str, an Image or a Document in it.")
    content = [as_part(item) for item in items if item != ""]
    return content if attachments_of({"content": content}) else text_of({"content": content})


def check_size(content: Content) -> None:
    """Refuse a message that no model could read, before it is stored or sent."""
    files = sum(
        len(file.encoded) * 3 // 4 for part in attachments_of({"content": content}) if (file := inline(part))
    )
    for size, most, what in (
        (len(text_of({"content": content})), MOST_CHARACTERS, "characters"),
        (files, MOST_BYTES, "bytes of files"),
    ):
        if size > most:
            raise LimitExceeded(
                f"this message has {size:,} {what}, and one may have {most:,}. Send a part of it."
            )


def asked_in(content: Content) -> Asked:
    """The inverse of `content_of`."""
    return content if isinstance(content, str) else list(map(from_part, content))


def header_of(asked: Asked) -> dict[str, Any]:
    """What a journal keeps of a task: its words as `task`, and if there is more, all of it as `content`."""
    content = content_of(asked)
    return {"task": text_of({"content": content})} | (
        {} if isinstance(content, str) else {"content": content}
    )


def asked_in_header(header: Mapping[str, Any]) -> Asked:
    return asked_in(header.get("content") or header["task"])


def _check_file(file: Image | Document) -> None:
    kind = type(file).__name__
    if not file.data:
        raise ValueError(f"the task's {kind} is empty")
    wanted = "image" if isinstance(file, Image) else r"(?!image/)[a-z]+"
    if not re.fullmatch(rf"{wanted}/[a-z0-9.+_-]+", str(file.media_type)):
        raise ValueError(
            f"{file.media_type!r} is not a media type for {kind}(...). "
            'Write Image(data, "image/png") or Document(data, "application/pdf"), for example.'
        )


def _has_callers_files(message: Message) -> bool:
    return bool(attachments_of(message)) and not note_of(message) and not holds_tool_files(message)
