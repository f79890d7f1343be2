"""Recordings, which keep a model's replies by request and play them back at a stated pace.

A recording makes a run repeatable and free, and still follows the code under test: a request that has changed
by one character has no reply. Such a request goes to a real model if there is one, and otherwise waits for a
reply to be written offline.
"""

import json
import math
import os
import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from planstream.asking.metering import CHARACTERS_PER_TOKEN
from planstream.models.names import Models, as_model
from planstream.models.protocol import BrokenStream, Chunk, Finish, Model, Request, ToolUse, closing, text_of
from planstream.scheduler.errors import Stop
from planstream.testing.offline import RequestFolder
from planstream.testing.replies import Header, Reply, calls_of, read_recording, request_id, task_of
from planstream.traces.json_lines import append_line


@dataclass(frozen=True, slots=True)
class _Pace:
    first_token: float
    read: float  # tokens a second
    written: float
    patience: float


class Recording:
    """A file of a model's replies, each kept under a digest of its request.

    Args:
        path: The file, which is made when the first reply is recorded.

    Attributes:
        waiting: The requests that were made and have no reply, by id.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._header, replies = read_recording(self.path)
        self._replies = {reply.id: reply for reply in replies}
        self._asked: set[str] = set()
        self.waiting: dict[str, Request] = {}

    def __repr__(self) -> str:
        return f"<Recording {str(self.path)!r} of {len(self._replies)} replies, {len(self.waiting)} waiting>"

    def model(
        self,
        source: Models | None = None,
        *,
        task: str = "",
        first_token: float = 0.0,
        tokens_per_second: float | None = None,
        input_tokens_per_second: float | None = None,
        patience: float = 0.1,
    ) -> Model:
        """A model that plays this recording, in tokens of four characters.

        Args:
            source: Is asked whatever has no reply, and is recorded. With none, such a request joins
                `waiting`, and ends the run with `Stop`.
            task: Begins the id of each request, so that equal requests of two tasks get a reply each.
            first_token: Seconds before a reply begins, besides the time to read the request.
            tokens_per_second: The pace after that. None is as fast as it can be read.
            input_tokens_per_second: The pace at which the request is read. None takes no time.
            patience: Seconds that a request with no reply waits before it ends the run, so that those which
                run in parallel with it are made too.
        """
        if not re.fullmatch(r"[\w./-]*", task):
            raise ValueError(
                f"{task!r} cannot be part of an id. Name the task with letters, digits and _ . / -"
            )
        rates = [math.inf if rate is None else rate for rate in (input_tokens_per_second, tokens_per_second)]
        if not (min(rates) > 0 and first_token >= 0 and patience >= 0):
            raise ValueError("a pace must be above 0 tokens a second, and a wait must be 0 seconds or more")
        model = None if source is None else as_model(source)
        if model is not None and not self._replies:
            self._header = Header.of(model)
        return _RecordedModel(self, model, task, _Pace(first_token, rates[0], rates[1], patience))

    def write_requests(self, folder: str | os.PathLike[str]) -> int:
        """Add the `waiting` requests to a folder, as text with a README on how to reply.

        Those that it already has are not written again, and nothing in it is deleted. Returns how many wait.
        """
        RequestFolder(Path(folder), self.path.name).write(self.waiting, self._replies)
        return len(self.waiting)

    def read_replies(self, folder: str | os.PathLike[str], *, strict: bool = True) -> int:
        """Record the replies that were written in a folder of `write_requests`. Returns how many were new.

        Args:
            strict: If false, the sound replies are recorded, and the writer is told in the folder what is
                wrong with the others.

        Raises:
            ValueError: A reply has no request there, or differs from the one that its request has. None is
                then recorded.
        """
        requests = RequestFolder(Path(folder), self.path.name)
        new, problems = requests.new_replies(self._replies)
        if problems and strict:
            raise ValueError(f"in {folder}, {problems[0]}")
        for reply in new:
            self._keep(reply)
        requests.tell(problems)
        return len(new)

    def prune(self) -> int:
        """Delete the replies that were not asked for, of the tasks that have been run. Returns how many."""
        tasks = set(map(task_of, self._asked))
        unused = [id for id in self._replies if task_of(id) in tasks and id not in self._asked]
        if unused:
            for id in unused:
                del self._replies[id]
            lines = [line.as_line() for line in (self._header, *self._replies.values())]
            draft = self.path.with_name(self.path.name + ".new")
            draft.write_text("".join(lines), encoding="utf-8")
            draft.replace(self.path)
        return len(unused)

    def _keep(self, reply: Reply) -> None:
        is_new = not (self.path.exists() and self.path.stat().st_size)
        append_line(self.path, (self._header.as_line() if is_new else "") + reply.as_line())
        self._replies[reply.id] = reply
        self.waiting.pop(reply.id, None)


class _RecordedModel:
    """The model that `Recording.model` gives. It has the name, price and profile of the one recorded."""

    def __init__(self, recording: Recording, source: Model | None, task: str, pace: _Pace) -> None:
        self._recording = recording
        self._source = source
        self._task = task
        self._pace = pace
        vars(self).update(recording._header.model_dump(exclude={"recording"}))

    def stream(self, request: Request) -> AsyncIterator[Chunk]:
        id = request_id(self._task, request)
        self._recording._asked.add(id)
        if reply := self._recording._replies.get(id):
            return self._play(reply, request)
        return self._wait(id, request) if self._source is None else self._record(id, request, self._source)

    async def _play(self, reply: Reply, request: Request) -> AsyncIterator[Chunk]:
        pace, finish = self._pace, reply.finish or Finish()
        read = finish.input_tokens or math.ceil(_characters_in(request) / CHARACTERS_PER_TOKEN)
        # Against deadlines, so that the lateness of each sleep does not add up.
        begins = anyio.current_time() + pace.first_token + read / pace.read
        written = 0
        for chunk, length in _chunks(reply):
            written += length
            tokens = finish.reasoning_tokens + written / CHARACTERS_PER_TOKEN
            await anyio.sleep_until(begins + max(tokens - 1, 0) / pace.written)
            yield chunk
        if reply.partial:
            self._recording._replies.pop(reply.id, None)
            raise BrokenStream(
                f"the recorded reply {reply.id} breaks off, since its first reader stopped there"
            )
        yield replace(finish, input_tokens=read)

    async def _record(self, id: str, request: Request, source: Model) -> AsyncIterator[Chunk]:
        reply = Reply(id=id, said=[])
        request.tally.begin(source)
        try:
            async with closing(source.stream(request)) as chunks:
                async for chunk in chunks:
                    reply.add(chunk)
                    yield chunk
        except GeneratorExit:  # the reader has had enough, as when a plan is whole
            reply.partial = True
            self._recording._keep(reply)
            raise
        self._recording._keep(reply)

    async def _wait(self, id: str, request: Request) -> AsyncIterator[Chunk]:
        self._recording.waiting[id] = request
        await anyio.sleep(self._pace.patience)
        raise Stop(
            f"{self._recording.path} has no reply to request {id}. Record one with `model(source)`, "
            "or write one offline after `write_requests(folder)`."
        )
        yield  # which makes this a stream


def _chunks(reply: Reply) -> Iterator[tuple[str | ToolUse, int]]:
    """Each chunk to play, with the number of characters that the model wrote for it."""
    for place, part in enumerate(reply.said):
        if isinstance(part, str):
            for start in range(0, len(part), CHARACTERS_PER_TOKEN):
                token = part[start : start + CHARACTERS_PER_TOKEN]
                yield token, len(token)
        else:
            id = part.id or f"call_{reply.id[-12:]}_{place}"
            yield ToolUse(part.name, part.arguments, id, dict(part.kept)), len(part.name + part.arguments)


def _characters_in(request: Request) -> int:
    texts = [text_of(message) for message in request.messages]
    texts += [name + arguments for message in request.messages for name, arguments in calls_of(message)]
    texts += [json.dumps(tool, ensure_ascii=False) for tool in request.tools]
    return sum(map(len, texts))
