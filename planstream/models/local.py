"""A model that runs inside this process, on llama.cpp's own server."""

from __future__ import annotations

import atexit
import os
import re
import secrets
import sys
import threading
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from planstream.models.attachments import without_attachments
from planstream.models.endings import is_cut_off
from planstream.models.openai import OpenAIModel
from planstream.models.protocol import Chunk, Finish, Request, Tally, closing
from planstream.models.sdks import plain_errors, require, shared_client
from planstream.scheduler.errors import ModelError
from planstream.workers.threads import on_thread

if TYPE_CHECKING:
    from openai import AsyncOpenAI, AsyncStream

DEFAULT_SOURCE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
LARGE_BILLIONS = 4  # of parameters
MAX_OUTPUT_TOKENS = 512
SAMPLING = 0.7  # the temperature of samples. All else is greedy.


@dataclass(frozen=True, slots=True)
class Server:
    """The address and key of a running llama.cpp server.

    It listens on a free loopback port. The key keeps other users of the machine out.
    """

    url: str
    key: str = field(repr=False)


class LocalModel:
    """A model that runs on this machine, through llama.cpp.

    Args:
        source: A GGUF file, a folder of safetensors, a Hugging Face repository, or "REPO/FILE.gguf".
        context: How many tokens a prompt and its reply may have together.
        small: Whether it gets the short prompts made for small models. By default it does, unless
            its name gives a size of "4B" or more.
    """

    provider = "llama.cpp"

    def __init__(
        self,
        source: str | os.PathLike[str] = DEFAULT_SOURCE,
        *,
        context: int = 4096,
        small: bool | None = None,
    ) -> None:
        require("local", "xllamacpp", "openai", "huggingface_hub", "gguf")
        self.source = os.fspath(source)
        self.name = Path(source).name
        self.price = {"input": 0, "output": 0}
        self.context_tokens = context
        size = re.search(r"(?<![\w.])(\d+(?:\.\d+)?)b(?![a-z])", self.source.lower().replace("_", "-"))
        self.small = (not size or float(size[1]) < LARGE_BILLIONS) if small is None else small
        self._server: Server | None = None

    def __repr__(self) -> str:
        return f"<LocalModel {self.source}>"

    def load(self) -> Server:
        """Download, convert and start the model, as far as needed. The first request does so too."""
        if self._server is None:
            from planstream.models.hub import gguf_for

            with _lock:
                path = gguf_for(self.source)
                self._server = _serve(path, self.context_tokens)
        return self._server

    async def stream(self, request: Request) -> AsyncGenerator[Chunk]:
        request.tally.begin(self)
        messages = [
            without_attachments("the local model", m, required=request.attached) for m in request.messages
        ]
        server = self._server or await on_thread(self.load)
        import openai

        if request.tools:  # the server's own chat endpoint knows each model's format for native calls
            chat = OpenAIModel(
                "local", base_url=f"{server.url}/v1", api_key=server.key, price=self.price, temperature=0
            )
            async with closing(chat.stream(replace(request, messages=messages, tally=Tally()))) as replies:
                async for chunk in replies:
                    yield chunk
            return
        client = await shared_client(openai.AsyncOpenAI, server.url, server.key)
        input_tokens, cached_tokens, output_tokens, cut_off = None, 0, 0, False
        sampling = {} if request.sample is None else {"temperature": SAMPLING, "seed": request.sample}
        with plain_errors("the local model", openai, client, lambda: False):
            body = {"messages": [{"role": m["role"], "content": m["content"]} for m in messages]}
            template: Any = await client.post("/apply-template", body=body, cast_to=object)
            prompt = template["prompt"]
            # Under a grammar, each line is a request of its own. The server has all before it cached.
            while not cut_off and (constraint := _constraint(request, not output_tokens)) is not None:
                last: Any = {}
                async with await _complete(client, prompt, constraint | sampling) as chunks:
                    async for last in chunks:
                        prompt += last["content"]
                        yield last["content"]
                reason = "length" if last.get("stop_type") == "limit" else "stop"
                cut_off = is_cut_off("the local model", reason if last.get("stop") else None)
                if input_tokens is None:
                    input_tokens, cached_tokens = last["tokens_evaluated"], last["timings"]["cache_n"]
                output_tokens += last["tokens_predicted"]
        yield Finish(input_tokens, output_tokens, cut_off, cached_tokens)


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
_running: dict[tuple[Path, int], tuple[Any, Server]] = {}
atexit.register(_running.clear)  # llama.cpp's threads must stop before the interpreter does


def _serve(path: Path, context: int) -> Server:
    """Each model is loaded once in a process, however many agents use it."""
    if (path, context) not in _running:
        import xllamacpp

        print(
            f"Loading {path.name} ({path.stat().st_size / 1e9:.1f} GB)...",
            end=" ",
            file=sys.stderr,
            flush=True,
        )
        began = time.monotonic()
        import openai  # noqa: F401  # here, off the event loop, because it is slow

        params = xllamacpp.CommonParams()
        params.model.path = str(path)
        params.n_ctx = context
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
        _running[path, context] = runtime, Server(runtime.listening_address, key)
    return _running[path, context][1]
