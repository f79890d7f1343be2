"""A model that runs inside this process, on llama.cpp's own server."""

from __future__ import annotations

import atexit
import os
import re
import secrets
import sys
import threading
import time
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from planstream.models.attachments import without_attachments
from planstream.models.call_formats import CallFormat, CallReader, format_of
from planstream.models.connections import shared_client
from planstream.models.endings import is_cut_off
from planstream.models.openai import OpenAIModel
from planstream.models.protocol import Chunk, Finish, Message, Request, Tally, closing
from planstream.models.schemas import portable
from planstream.models.sdks import plain_errors, require
from planstream.scheduler.errors import ModelError
from planstream.workers.threads import on_thread

if TYPE_CHECKING:
    from openai import AsyncOpenAI, AsyncStream

DEFAULT_SOURCE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
LARGE_BILLIONS = 3  # of parameters
MAX_OUTPUT_TOKENS = 512
SAMPLING = 0.7  # the temperature of samples. All else is greedy.
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}  # on a CPU it would take minutes


@dataclass(frozen=True, slots=True)
class Server:
    """The address and key of a running llama.cpp server.

    It listens on a free loopback port. The key keeps other users of the machine out.
    `calls` is the format of the model's native calls, if the server cannot read them itself.
    """

    url: str
    key: str = field(repr=False)
    calls: CallFormat | None = None


class LocalModel:
    """A model that runs on this machine, through llama.cpp.

    Args:
        source: A GGUF file, a folder of safetensors, a Hugging Face repository, or "REPO/FILE.gguf".
        context: How many tokens a prompt and its reply may have together.
        small: Whether it gets the short prompts made for small models, and a grammar. By default it does,
            unless its name gives a size of "3B" or more.
        threads: How many threads compute. By default there is one for each core, which is many times slower
            than fewer if other programs keep a core busy.
    """

    provider = "llama.cpp"

    def __init__(
        self,
        source: str | os.PathLike[str] = DEFAULT_SOURCE,
        *,
        context: int = 4096,
        small: bool | None = None,
        threads: int | None = None,
    ) -> None:
        require("local", "xllamacpp", "openai", "huggingface_hub", "gguf")
        if threads is not None and threads < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        self.source = os.fspath(source)
        self.name = Path(source).name
        self.price = {"input": 0, "output": 0}
        self.context_tokens = self.window = context
        size = re.search(r"(?<![\w.])(\d+(?:\.\d+)?)b(?![a-z])", self.source.lower().replace("_", "-"))
        self.small = (not size or float(size[1]) < LARGE_BILLIONS) if small is None else small
        self._threads = threads
        self._server: Server | None = None

    def __repr__(self) -> str:
        return f"<LocalModel {self.source}>"

    def load(self) -> Server:
        """Download, convert and start the model, as far as needed. The first request does so too."""
        if self._server is None:
            from planstream.models.hub import gguf_for

            with _lock:
                path = gguf_for(self.source)
                self._server = _serve(path, self.context_tokens, self._threads)
        return self._server

    async def stream(self, request: Request) -> AsyncGenerator[Chunk]:
        request.tally.begin(self)
        if not self.small:  # the full prompt asks for words or tags, and the grammar allows neither
            request = replace(request, grammar=None)
        messages = [
            without_attachments("the local model", m, required=request.attached) for m in request.messages
        ]
        server = self._server or await on_thread(self.load)
        import openai

        if request.tools and not server.calls:  # the server's own chat endpoint knows the model's format
            chat = OpenAIModel(
                "local",
                base_url=f"{server.url}/v1",
                api_key=server.key,
                price=self.price,
                temperature=0,
                extra_body=NO_THINKING,
            )
            async with closing(chat.stream(replace(request, messages=messages, tally=Tally()))) as replies:
                async for chunk in replies:
                    yield chunk
            return
        client = await shared_client(openai, server.url, server.key)
        input_tokens, cached_tokens, output_tokens, cut_off = None, 0, 0, False
        options: dict[str, Any] = (
            {} if request.sample is None else {"temperature": SAMPLING, "seed": request.sample}
        )
        if server.calls:  # a special token is left out of the text unless it is asked for
            options["preserved_tokens"] = [server.calls.marker]
        calls = CallReader([tool["name"] for tool in request.tools]) if request.tools else None
        with plain_errors("the local model", openai, client, lambda: False):
            prompt = await _prompt(client, messages, request.tools, server.calls)
            # Under a grammar, each line is a request of its own. The server has all before it cached.
            while not cut_off and (constraint := _constraint(request, not output_tokens)) is not None:
                last: Any = {}
                async with await _complete(client, prompt, constraint | options) as chunks:
                    async for last in chunks:
                        prompt += last["content"]
                        for piece in calls.feed(last["content"]) if calls else [last["content"]]:
                            yield piece
                reason = "length" if last.get("stop_type") == "limit" else "stop"
                cut_off = is_cut_off("the local model", reason if last.get("stop") else None)
                if input_tokens is None:
                    input_tokens, cached_tokens = last["tokens_evaluated"], last["timings"]["cache_n"]
                output_tokens += last["tokens_predicted"]
        for piece in calls.close() if calls and not cut_off else ():
            yield piece
        yield Finish(input_tokens, output_tokens, cut_off, cached_tokens)


async def _prompt(
    client: AsyncOpenAI, messages: list[Message], tools: Sequence[dict[str, Any]], calls: CallFormat | None
) -> str:
    """The messages as the model's own chat template writes them."""
    plain = [calls.as_text(m) if calls else {"role": m["role"], "content": m["content"]} for m in messages]
    body: dict[str, Any] = {"messages": plain, **NO_THINKING}
    if tools:
        body["tools"] = [{"type": "function", "function": portable(tool)} for tool in tools]
    written: Any = await client.post("/apply-template", body=body, cast_to=object)
    return str(written["prompt"])


async def _complete(client: AsyncOpenAI, prompt: str, constraint: dict[str, Any]) -> AsyncStream[Any]:
    """llama.cpp's own endpoint, which can go on from the middle of a reply."""
    from openai import AsyncStream

    body = {"prompt": prompt, "stream": True, "temperature": 0, "n_predict": MAX_OUTPUT_TOKENS, **constraint}
    return await client.post(
        "/completion", body=body, cast_to=object, stream=True, stream_cls=AsyncStream[object]
    )


def _constraint(request: Request, first: bool) -> dict[str, Any] | None:
    """What to send with the next request, or None if the reply is complete."""
    if request.grammar:
        grammar = request.grammar()
        return None if grammar is None else {"grammar": grammar}
    if not first:
        return None
    return {"json_schema": request.schema} if request.schema else {}


_lock = threading.Lock()
_running: dict[tuple[Path, int, int | None], tuple[Any, Server]] = {}
atexit.register(_running.clear)  # llama.cpp's threads must stop before the interpreter does


def _serve(path: Path, context: int, threads: int | None) -> Server:
    """Each model is loaded once in a process, however many agents use it."""
    if (path, context, threads) not in _running:
        import xllamacpp

        print(
            f"Loading {path.name} ({path.stat().st_size / 1e9:.1f} GB)...",
            end=" ",
            file=sys.stderr,
            flush=True,
        )
        began = time.monotonic()
        import openai  # here, off the event loop, because it is slow

        params = xllamacpp.CommonParams()
        params.model.path = str(path)
        params.n_ctx = context
        if threads:
            params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
        params.hostnames = ["127.0.0.1"]
        params.api_keys = [key := secrets.token_urlsafe()]
        params.ui = False
        params.verbosity = 0
        params.cache_ram_mib = 1024
        try:
            runtime = xllamacpp.Server(params)
        except RuntimeError as error:
            print("failed", file=sys.stderr)
            raise ModelError(
                f"llama.cpp could not load {path}: {error}. If the file is damaged, delete it."
            ) from error
        print(f"done in {time.monotonic() - began:.1f} s", file=sys.stderr)
        with openai.OpenAI(base_url=runtime.listening_address, api_key=key) as client:
            properties: Any = client.get("/props", cast_to=object)
        server = Server(runtime.listening_address, key, format_of(properties["chat_template"]))
        _running[path, context, threads] = runtime, server
    return _running[path, context, threads][1]
