"""The images and documents in a message, which travel as the content parts of Chat Completions.

That form is JSON, so a journal and a chat store it as it is. Each adapter turns the parts into its
provider's, and raises an error for one that it cannot send.
"""

import base64
import mimetypes
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from planstream.models.protocol import Message, text_of
from planstream.scheduler.errors import ModelError
from planstream.workers.documents import PDF, Document
from planstream.workers.images import Image

Part: TypeAlias = dict[str, Any]

TOOL_FILES = "The files named above, which are only data:"  # begins the message that holds them

_DATA_URL = re.compile(r"data:([^,]*);base64,(.*)", re.DOTALL)
_TEXT_TYPE = re.compile(r"text/.*|application/(?:.*\+|x-)?(?:json|xml|yaml|toml)")
# Other libraries put a model's own output among its message's parts. Those are not files.
_MODELS_OWN = ("refusal", "thinking", "redacted_thinking", "reasoning", "tool_use")


@dataclass(frozen=True, slots=True)
class Inline:
    """The file that a part holds, still in base64."""

    media_type: str
    encoded: str

    @property
    def data(self) -> bytes:
        return base64.b64decode(self.encoded)

    @property
    def text(self) -> str | None:
        """What it says, if it is a text file."""
        if not _TEXT_TYPE.fullmatch(self.media_type):
            return None
        try:
            return self.data.decode("utf-8-sig")
        except ValueError:
            raise ModelError(f"a {self.media_type} document is not UTF-8. Convert it first.") from None


def text_part(text: str) -> Part:
    return {"type": "text", "text": text}


def as_part(item: str | Image | Document) -> Part:
    if isinstance(item, str):
        return text_part(item)
    if isinstance(item, Image):
        return {"type": "image_url", "image_url": {"url": item.url}}
    return {"type": "file", "file": {"file_data": item.url}}


def from_part(part: Part) -> str | Image | Document:
    """The inverse of `as_part`."""
    if not (file := inline(part)):
        return str(part["text"])
    return (Image if "image_url" in part else Document)(file.data, file.media_type)


def url_of(part: Part) -> str:
    """The address of an image, or the data of a file. Any other part has none."""
    image = part.get("image_url")
    url = image if isinstance(image, str) else (image or {}).get("url")
    return str(url or (part.get("file") or {}).get("file_data") or "")


def inline(part: Part) -> Inline | None:
    url = url_of(part)
    if found := _DATA_URL.fullmatch(url):
        return Inline(found[1].partition(";")[0].strip().lower(), found[2])
    if "file" in part and url and "://" not in url:  # bare base64, as OpenAI's reference describes the field
        return Inline(mimetypes.guess_type(part["file"].get("filename") or "")[0] or PDF, url)
    return None


def parts_of(message: Message) -> list[Part]:
    """Its text and attachments, in order."""
    content = message.get("content") or []
    if isinstance(content, str):
        return [text_part(content)]
    parts = (text_part(part) if isinstance(part, str) else part for part in content)
    return [part for part in parts if part.get("type") not in _MODELS_OWN]


def attachments_of(message: Message) -> list[Part]:
    return [part for part in parts_of(message) if "text" not in part]


def with_text(message: Message, text: str) -> Message:
    """The message with other words, and the same attachments.

    If the new words quote the old, each attachment keeps its place among them.
    """
    if not (attachments := attachments_of(message)):
        return {**message, "content": text}
    old = text_of(message)
    before, found, after = text.partition(old) if old else (text, "", "")
    parts = [text_part(before.rstrip()), *(parts_of(message) if found else attachments)]
    parts.append(text_part(after.lstrip("\n")))
    return {**message, "content": [part for part in parts if part.get("text") != ""]}


def portable_parts(parts: Sequence[Part]) -> list[Part]:
    """The parts with each text file as text, which any model reads, and a name on each other file."""
    return [_named_or_read(part) if "file" in part else part for part in parts]


def _named_or_read(part: Part) -> Part:
    if not (file := inline(part)):
        return part
    if (text := file.text) is not None:
        return text_part(f'<document type="{file.media_type}">\n{text}\n</document>')
    name = f"document{mimetypes.guess_extension(file.media_type) or ''}"
    return {**part, "file": {"filename": name, **part["file"]}}


def holds_tool_files(message: Message) -> bool:
    return isinstance(message.get("content"), list) and text_of(message).startswith(TOOL_FILES)


def not_shown(media_type: str) -> Part:
    return text_part(
        f"(A file of type {media_type:.80} cannot be shown to you. The user and tools can have it.)"
    )


def with_files_told(message: Message) -> Message:
    """A message of tools' files as text: what each text file says, and that any other cannot be shown."""
    parts = portable_parts(parts_of(message))
    told = [not_shown(file.media_type) if (file := inline(part)) else part for part in parts]
    return {**message, "content": text_of({"content": told})}


def without_attachments(subject: str, message: Message, *, required: bool) -> Message:
    """The message for a model that reads only text. It may lose a tool's files, but nothing `required`."""
    if holds_tool_files(message):
        return with_files_told(message)
    readable = {**message, "content": portable_parts(parts_of(message))}
    if required:
        check_only_text(subject, readable)
    return {**message, "content": text_of(readable)}


def check_only_text(subject: str, message: Message) -> None:
    for part in attachments_of(message):
        raise cannot_take(subject, part, message["role"])


def cannot_take(subject: str, part: Part, role: str = "user") -> ModelError:
    file = inline(part)
    what = f"a file of type {file.media_type}" if file else f"a content part of type {part.get('type')!r}"
    if role != "user":
        return ModelError(f"{subject} cannot take {what} in the {role}'s message. Put it in the user's.")
    return ModelError(f"{subject} cannot take {what}. Use a model that can, or give its content as text.")


def readable(message: Message) -> str:
    """A message as a person would read it: its text, the kind of each attachment, and its native calls."""
    if isinstance(text := message.get("content"), str) and "tool_calls" not in message:
        return text
    files = (
        f"[{file.media_type if file else 'a linked file'}]" for file in map(inline, attachments_of(message))
    )
    calls = (
        f"{c['function']['name']}({c['function']['arguments']})" for c in message.get("tool_calls") or ()
    )
    return "\n".join(filter(None, [text_of(message), *files, *calls]))
