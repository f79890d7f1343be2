"""A folder of requests as plain text, in which a person or another model writes the replies.

The folder says nothing of who asks or why, so that whoever replies knows no more than a model would. It only
grows, and says each thing once: a prompt that several requests share has a file of its own, and a request
that goes on from an earlier one shows only what is new. So one writer can stay and follow it.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path

from planstream.models.attachments import attachments_of
from planstream.models.protocol import Message, Request, text_of
from planstream.testing.replies import NativeCall, Reply, calls_of, request_id, task_of

WORTH_SHARING = 600  # characters
INDEX = "waiting.txt"
CONTENTS = "contents.txt"  # the files to read, in order, each added once it is whole

_HEADING = re.compile(r"^=== *(\S*[0-9a-f]{6}\S*)[ =]*$", re.MULTILINE)
_NEAR_HEADING = re.compile(r"^ *[=#]+ *(?:REQUEST )?([\w./-]{3,})", re.MULTILINE)
_REQUEST = re.compile(r"^##### REQUEST (\S+)$", re.MULTILINE)
_CALL = re.compile(r"^[ \t]*CALL ([\w.-]+)(?: *(\{.*?))? *$\n?", re.MULTILINE)


class RequestFolder:
    """The folder in which one recording's requests wait. `owner` is the name of that recording's file."""

    def __init__(self, path: Path, owner: str) -> None:
        self._path = path
        self._mark = f"version 2, batch {hashlib.sha256(owner.encode()).hexdigest()[:8]}"
        if any(path.glob("*")) and self._read(INDEX).splitlines()[:1] != [self._mark]:
            raise ValueError(f"{path} holds something other than this recording's requests. Name another.")
        self._contents = self._read(CONTENTS).split()
        self._written = "".join(self._read(name) for name in self._contents if name.startswith("requests"))
        self._ids = set(_REQUEST.findall(self._written))

    def write(self, waiting: Mapping[str, Request], replies: Mapping[str, Reply]) -> None:
        self._path.mkdir(parents=True, exist_ok=True)
        self._save(INDEX, "\n".join([self._mark, *sorted(waiting), ""]))
        for name in ("README.md", "next.sh"):
            self._save(name, resources.files(__package__).joinpath("folder", name).read_text("utf-8"))
        earlier = {id: replies[id] for id in self._ids & replies.keys()}
        new = {id: list(_blocks(id, waiting[id], earlier)) for id in sorted(waiting.keys() - self._ids)}
        uses = Counter(text for blocks in new.values() for _, text in blocks)
        lines = []
        for id, blocks in new.items():
            lines.append(f"##### REQUEST {id}")
            lines += [self._shown(label, text, uses[text]) for label, text in blocks]
            lines.append(f"##### END {id}\n")
        self._add_requests(lines)

    def tell(self, problems: Sequence[str]) -> None:
        """Pass on to the writer each problem that it has not been told of."""
        notes = [f"##### NOTE {problem}\n" for problem in problems]
        self._add_requests([note for note in notes if note not in self._written])

    def new_replies(self, recorded: Mapping[str, Reply]) -> tuple[list[Reply], list[str]]:
        """The sound replies that are not yet recorded, and what is wrong with the rest."""
        new, problems = dict[str, Reply](), []
        for file in sorted(self._path.glob("replies-*.txt"), key=lambda file: (len(file.name), file.name)):
            try:
                before, *rest = _HEADING.split(file.read_text(encoding="utf-8-sig"))
            except UnicodeDecodeError:
                problems.append(f"{file.name} is not UTF-8 text, so none of it was read.")
                continue
            if before.strip():
                problems.append(f"{file.name} must begin with a line of === and a request's id.")
            for id, text in zip(rest[::2], map(str.strip, rest[1::2]), strict=True):
                reply, known = Reply(id=id, said=list(_parts(text))), new.get(id) or recorded.get(id)
                if problem := _problem(reply, text, known, self._ids):
                    problems.append(f"{file.name} {problem}")
                elif text and reply != known:
                    new[id] = reply
        return list(new.values()), problems

    def _shown(self, label: str, text: str, uses: int) -> str:
        name = f"shared-{hashlib.sha256(text.encode(errors='backslashreplace')).hexdigest()[:6]}.txt"
        if label in ("system", "tools") and len(text) > WORTH_SHARING:
            if uses > 1 and name not in self._contents:
                self._add(name, f"##### FILE {name}\n{text}\n##### END {name}\n\n")
            if name in self._contents:
                return f"[[{label}]] is in {name}"
        return f"[[{label}]]\n{text}" if label else text

    def _add_requests(self, lines: Sequence[str]) -> None:
        if lines:
            number = 1 + sum(name.startswith("requests") for name in self._contents)
            self._add(f"requests-{number}.txt", "\n".join([*lines, ""]))

    def _add(self, name: str, text: str) -> None:
        self._save(name, text)
        self._contents.append(name)
        self._save(CONTENTS, "\n".join([*self._contents, ""]))

    def _read(self, name: str) -> str:
        file = self._path / name
        return file.read_text(encoding="utf-8") if file.exists() else ""

    def _save(self, name: str, text: str) -> None:
        """At once, since the writer may be reading."""
        draft = self._path / ".draft"
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(self._path / name)


def _problem(reply: Reply, text: str, known: Reply | None, ids: Collection[str]) -> str | None:
    if reply.id not in ids:
        return f"replies to {reply.id}, which is no request's id. Give that reply under the right one."
    if any(id.startswith(start) for start in _NEAR_HEADING.findall(text) for id in ids):
        return (
            f"has a faulty heading after the reply to {reply.id}, so the replies on both sides of it were "
            "not read. A heading is a line of === and a whole id."
        )
    if text and known and not known.partial and known != reply:
        return f"has a second reply to {reply.id}, and a reply is never replaced."
    return None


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


def _blocks(id: str, request: Request, earlier: Mapping[str, Reply]) -> Iterator[tuple[str, str]]:
    """Each part of a request that an earlier one has not shown, with its label."""
    shown, heading = _continued(task_of(id), request, earlier)
    if heading:
        yield "", heading
    elif request.tools:
        yield "tools", "\n".join(json.dumps(tool, ensure_ascii=False) for tool in request.tools)
    calls = [call for message in request.messages for call in message.get("tool_calls") or ()]
    names = {call["id"]: call["function"]["name"] for call in calls}
    for message in request.messages[shown:]:
        if message["role"] == "tool":
            yield f"result of {names.get(message['tool_call_id'], 'a call')}", _text(message)
        else:
            yield message["role"], _text(message)
    if request.schema:
        yield "the JSON Schema of the reply", json.dumps(request.schema, ensure_ascii=False)


def _continued(task: str, request: Request, earlier: Mapping[str, Reply]) -> tuple[int, str]:
    """How many of a request's messages the writer has seen as an earlier request, and a line that says so."""
    for count in range(len(request.messages) - 1, 0, -1):
        id = request_id(task, replace(request, messages=request.messages[:count]))
        if id in earlier:
            following = request.messages[count]
            if following["role"] == "assistant" and _is_same(following, earlier[id]):
                return count + 1, f"continues REQUEST {id} and its reply"
            return count, f"continues REQUEST {id}, with this in place of its reply:"
    return 0, ""


def _is_same(message: Message, reply: Reply) -> bool:
    """Whitespace aside, since some clients write a call's JSON anew."""
    said = [part if isinstance(part, str) else f"CALL {part.name} {part.arguments}" for part in reply.said]
    return "".join(_text(message).split()) == "".join(" ".join(said).split())


def _text(message: Message) -> str:
    calls = [f"CALL {name} {arguments}" for name, arguments in calls_of(message)]
    attached = ["(An image or a document, which cannot be shown here.)" for _ in attachments_of(message)]
    return "\n".join(filter(None, [text_of(message), *attached, *calls]))
