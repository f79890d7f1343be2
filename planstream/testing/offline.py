"""A folder of requests as plain text, in which a person or another model writes the replies.

The folder says nothing of who asks or why, so that whoever replies knows no more than a model would. A system
prompt or a list of tools that several requests share is written once, in a file of its own.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from planstream.models.attachments import attachments_of
from planstream.models.protocol import Message, Request, text_of
from planstream.testing.replies import NativeCall, Reply, calls_of

FILE_BYTES = 55_000
WORTH_SHARING = 600  # characters
INDEX = "waiting.txt"

README = """\
# Requests to answer

Each `requests-N.txt` holds requests to a language model. You are that model. Write your replies to it in
`replies-N.txt`, in this folder.

## A request

It runs from `##### REQUEST id` to `##### END id`, and shows a whole conversation. Each message begins with a
line such as `[[system]]`, `[[user]]`, `[[assistant]]` or `[[result of name]]`. Write the assistant's next
message.

A system prompt or a list of tools that several requests share is in a file of its own, which the request
names. Read that file as if it stood there.

## A reply

A line with `===` and the request's id, and then the message exactly as you would send it. Nothing is quoted
or escaped, and blank lines around it are dropped.

    === x1-0123456789ab
    The whole message,
    on as many lines as it takes.

    === x2-ba9876543210
    CALL some_tool {"city": "Oslo"}
    CALL other_tool {"ids": [1, 2]}

Only a request with a `[[tools]]` section takes `CALL` lines. Each is one tool call: the name, and the
arguments as JSON on the same line. A reply may have several. Their results come in a later request, so stop
after the last call. In any other request, reply as its own messages tell you to.

## Rules

- Requests are unrelated. Answer each from its own text alone, and use nothing that another one showed you.
- Write each reply yourself, once, as you would live. Run no code to work it out, and do not go back to it.
- Read nothing outside this folder.
- Reply to every request in your file.
"""

_HEADING = re.compile(r"^=== *(\S*[0-9a-f]{6}\S*)[ =]*$", re.MULTILINE)
_CALL = re.compile(r"^CALL ([\w.-]+)(?: *(\{.*?))? *$\n?", re.MULTILINE)


class RequestFolder:
    """The folder in which one recording's requests wait. `owner` is the name of that recording's file."""

    def __init__(self, path: Path, owner: str) -> None:
        self._path = path
        self._mark = f"version 1, batch {hashlib.sha256(owner.encode()).hexdigest()[:8]}"

    def write(self, requests: Mapping[str, Request]) -> None:
        self._ids()
        self._path.mkdir(parents=True, exist_ok=True)
        for pattern in ("replies*", "requests-*.txt", "shared-*.txt"):
            for old in self._path.glob(pattern):
                old.unlink()
        files = {
            INDEX: "\n".join([self._mark, *sorted(requests), ""]),
            "README.md": README,
            **_files(requests),
        }
        for name, text in files.items():
            (self._path / name).write_text(text, encoding="utf-8", errors="backslashreplace")

    def replies(self) -> list[Reply]:
        ids, replies = self._ids(), dict[str, Reply]()
        for file in sorted(self._path.glob("replies*")):
            for id, text in _sections(file):
                if id not in ids:
                    raise ValueError(f"{file} replies to {id}, which is not in {INDEX}. Correct that id.")
                reply = Reply(id=id, said=list(_parts(text)))
                if text and replies.setdefault(id, reply) != reply:
                    raise ValueError(f"{file} has a second reply to {id}. Delete the later one.")
        return list(replies.values())

    def _ids(self) -> set[str]:
        """The requests that were last written here. It raises if the folder is in use for something else."""
        index = self._path / INDEX
        if not self._path.exists() or not any(self._path.iterdir()):
            return set()
        lines = index.read_text(encoding="utf-8").splitlines() if index.exists() else []
        if lines[:1] != [self._mark]:
            raise ValueError(
                f"{self._path} holds something other than this recording's requests. Name another."
            )
        return set(lines[1:])


def _sections(file: Path) -> Iterator[tuple[str, str]]:
    try:
        before, *rest = _HEADING.split(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{file} is not UTF-8 text. Save it as that.") from None
    if before.strip():
        raise ValueError(f"{file} must begin with a line of === and a request's id.")
    return zip(rest[::2], map(str.strip, rest[1::2]), strict=True)


def _parts(text: str) -> Iterator[str | NativeCall]:
    """Arguments that are not JSON are kept as they are, as a model's own mistake would be."""
    position = 0
    for call in _CALL.finditer(text):
        if words := text[position : call.start()].strip():
            yield words
        yield NativeCall(name=call[1], arguments=call[2] or "{}")
        position = call.end()
    if words := text[position:].strip():
        yield words


def _files(requests: Mapping[str, Request]) -> dict[str, str]:
    """The text of each file, by name. Requests that share a prompt are kept together."""
    blocks = {id: list(_blocks(requests[id])) for id in sorted(requests)}
    uses = Counter(text for parts in blocks.values() for label, text in parts if label in ("system", "tools"))
    common = [text for text, count in uses.items() if count > 1 and len(text) > WORTH_SHARING]
    shared = {text: f"shared-{number}.txt" for number, text in enumerate(common, 1)}
    pages: list[str] = []
    for id in sorted(blocks, key=lambda id: [shared[text] for _, text in blocks[id] if text in shared]):
        parts = [
            f"[[{label}]] is in {shared[text]}" if text in shared else f"[[{label}]]\n{text}"
            for label, text in blocks[id]
        ]
        written = "\n".join([f"##### REQUEST {id}", *parts, f"##### END {id}\n\n"])
        if pages and len((pages[-1] + written).encode(errors="backslashreplace")) <= FILE_BYTES:
            pages[-1] += written
        else:
            pages.append(written)
    files = {name: text + "\n" for text, name in shared.items()}
    return files | {f"requests-{number}.txt": page for number, page in enumerate(pages, 1)}


def _blocks(request: Request) -> Iterator[tuple[str, str]]:
    """Each part of a request, with its label."""
    if request.tools:
        yield "tools", "\n".join(json.dumps(tool, ensure_ascii=False) for tool in request.tools)
    names: dict[str, str] = {}
    for message in request.messages:
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls") or ()}
        if message["role"] == "tool":
            yield f"result of {names.get(message['tool_call_id'], 'a call')}", _text(message)
        else:
            yield message["role"], _text(message)
    if request.schema:
        yield "the JSON Schema of the reply", json.dumps(request.schema, ensure_ascii=False)


def _text(message: Message) -> str:
    calls = [f"CALL {name} {arguments}" for name, arguments in calls_of(message)]
    attached = ["(An image or a document, which cannot be shown here.)" for _ in attachments_of(message)]
    return "\n".join(filter(None, [text_of(message), *attached, *calls]))
