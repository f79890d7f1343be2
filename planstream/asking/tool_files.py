"""Shows a model the files that tools have returned.

A result is written with each file's name in its place. One rule then serves every strategy: the text that a
model is about to read is followed by the files that it names. So a file goes wherever its result goes, and
whatever keeps a result from a model, such as `keep` or a veil, keeps the file from it too.
"""

import re
from collections.abc import Sequence
from itertools import takewhile

from planstream.asking.notes import note_of, noted
from planstream.asking.task import MOST_BYTES
from planstream.compiler.runtime.files import files_of
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.text import cut, without_tags
from planstream.models.attachments import (
    TOOL_FILES,
    Inline,
    Part,
    as_part,
    holds_tool_files,
    inline,
    not_shown,
    text_part,
)
from planstream.models.profile import MAX_SHOWN
from planstream.models.protocol import Message, text_of
from planstream.scheduler.errors import ModelError
from planstream.workers.documents import PDF, Document
from planstream.workers.files import STEM
from planstream.workers.images import Image

MOST_FILES = 20  # in one message

_NAMED = re.compile(rf'(?<!=")({STEM}\.\w+)')  # but not as the argument of a call that is being reported
_TAKEN = (PDF, "image/jpeg", "image/png", "image/gif", "image/webp")  # by every provider


def files_named(
    workspace: Workspace, messages: Sequence[Message], *, untrusted: bool, room: int = MAX_SHOWN
) -> list[Message]:
    """The message, if one is needed, with the files that are named since the model last spoke.

    Args:
        untrusted: Whether this model may read what an untrusted tool has returned.
        room: The characters that text files share.
    """
    unread = takewhile(lambda m: m["role"] in ("user", "tool"), reversed(messages))
    names: dict[str, None] = {}
    for message in list(takewhile(lambda m: not holds_tool_files(m), unread))[::-1]:
        if note_of(message).get("sent", "") is not None:
            names |= dict.fromkeys(_NAMED.findall(text_of(message)))
    if not names:
        return []
    known = files_of(workspace, untrusted=untrusted)
    if not (files := [known[name] for name in names if name in known]):
        return []
    parts, size = [text_part(TOOL_FILES)], 0
    for file in files[:MOST_FILES]:
        if size + len(file.data) > MOST_BYTES // 2:  # base64 and the rest of the request need room too
            parts.append(text_part(f"{file.name}: (It is too large to be shown here.)"))
        else:
            size += len(file.data)
            parts += [text_part(f"{file.name}:"), _part(file, room // min(len(files), MOST_FILES))]
    if more := files[MOST_FILES:]:
        parts.append(text_part(f"({len(more)} more cannot be shown at once.)"))
    return [noted({"role": "user", "content": parts}, brief="(Files were here.)")]


def _part(file: Image | Document, room: int) -> Part:
    held = inline(as_part(file)) or Inline("", "")
    if file.data and held.media_type in _TAKEN:
        return as_part((Document if held.media_type == PDF else Image)(file.data, held.media_type))
    try:
        text = held.text
    except ModelError:
        text = None
    if text is None:
        return not_shown(held.media_type)
    return as_part(Document((cut(without_tags(text), room) or "(empty)").encode(), held.media_type))
