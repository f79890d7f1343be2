"""A loopback Chat Completions server that gives scripted replies at a hosted model's pace."""

import asyncio
import json
import multiprocessing
import socket
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

CHARACTERS_PER_TOKEN = 4

Reply = str | list[tuple[str, dict]]  # text, or native calls
Script = dict[str, list[Reply]]  # by how a conversation's first user message begins


@dataclass(frozen=True)
class Pace:
    first_token: float  # seconds, before the prompt is counted
    prefill: float  # tokens a second
    output: float

    def __str__(self) -> str:
        return f"first token {self.first_token} s, reading {self.prefill:,}/s, writing {self.output}/s"

    def token_at(self, input_tokens: int, number: int) -> float:
        """When this token of the reply, counted from 1, is sent."""
        return self.first_token + input_tokens / self.prefill + (number - 1) / self.output


def tokens(text: str) -> list[str]:
    return [text[i : i + CHARACTERS_PER_TOKEN] for i in range(0, len(text), CHARACTERS_PER_TOKEN)]


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _text(message: dict) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _input_tokens(request: dict) -> int:
    calls = [call["function"] for m in request["messages"] for call in m.get("tool_calls") or ()]
    texts = [*map(_text, request["messages"]), *(call["name"] + call["arguments"] for call in calls)]
    return len(tokens("".join([*texts, *(_compact(t["function"]) for t in request.get("tools") or ())])))


def _deltas(reply: Reply, prefix: str) -> Iterator[dict | None]:
    """One for each token. A native call costs its name and its arguments, and nothing around them."""
    if isinstance(reply, str):
        yield from ({"content": token} for token in tokens(reply))
        return
    for index, (name, arguments) in enumerate(reply):
        yield from [None] * (len(tokens(name)) - 1)
        begun = {"id": f"{prefix}_{index}", "type": "function", "function": {"name": name, "arguments": ""}}
        yield {"tool_calls": [{"index": index, **begun}]}
        for token in tokens(_compact(arguments)):
            yield {"tool_calls": [{"index": index, "function": {"arguments": token}}]}


def _app(pace: Pace, scripts: dict[str, Script]):
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse, StreamingResponse
    from starlette.routing import Route

    prompts: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))  # their tokens

    async def complete(http):
        now = asyncio.get_running_loop().time
        began, request = now(), await http.json()
        script, asked = scripts[request["model"]], prompts[request["model"]]
        first = _text(next(m for m in request["messages"] if m["role"] == "user"))
        opening = max(filter(first.startswith, script), key=len)
        turn = len(asked[opening])
        reply = script[opening][turn % len(script[opening])]
        asked[opening].append(read := _input_tokens(request))
        deltas = list(_deltas(reply, f"call_{turn}"))
        usage = {"prompt_tokens": read, "completion_tokens": len(deltas), "total_tokens": read + len(deltas)}
        head = {"id": "scripted", "created": 1, "model": request["model"]}
        reason = "stop" if isinstance(reply, str) else "tool_calls"

        def event(choices: list, **more) -> str:
            chunk = {**head, "object": "chat.completion.chunk", "choices": choices, **more}
            return f"data: {_compact(chunk)}\n\n"

        async def stream():
            for number, delta in enumerate(deltas, 1):
                await asyncio.sleep(began + pace.token_at(read, number) - now())
                if delta:
                    yield event([{"index": 0, "delta": {"role": "assistant", **delta}}])
            yield (
                event([{"index": 0, "delta": {}, "finish_reason": reason}])
                + event([], usage=usage)
                + "data: [DONE]\n\n"
            )

        if request.get("stream"):
            return StreamingResponse(stream(), media_type="text/event-stream")
        message = {"role": "assistant", "content": reply if reason == "stop" else None}
        if reason == "tool_calls":
            message["tool_calls"] = [
                {
                    "id": f"call_{turn}_{i}",
                    "type": "function",
                    "function": {"name": n, "arguments": _compact(a)},
                }
                for i, (n, a) in enumerate(reply)
            ]
        await asyncio.sleep(began + pace.token_at(read, len(deltas)) - now())
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return JSONResponse({**head, "object": "chat.completion", "choices": [choice], "usage": usage})

    async def report(http):
        return JSONResponse(prompts)

    return Starlette(
        routes=[Route("/chat/completions", complete, methods=["POST"]), Route("/prompts", report)]
    )


def _serve(listener: socket.socket, pace: Pace, scripts: dict[str, Script]) -> None:
    import uvicorn

    uvicorn.Server(uvicorn.Config(_app(pace, scripts), log_level="error", timeout_keep_alive=600)).run(
        [listener]
    )


@contextmanager
def serving(pace: Pace, scripts: dict[str, Script]) -> Iterator[str]:
    """In a process of its own. A request's `model` picks the script. Gives the address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=(listener, pace, scripts))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()
            process.join()
