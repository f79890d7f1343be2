"""A scripted loopback server that speaks the OpenAI and the Anthropic protocol, quirks and all."""

import http.server
import json
import re
import threading

DROP = object()  # closes the connection in the middle of the body


class Wire(http.server.ThreadingHTTPServer):
    """Each reply is a status and a message, or a list of chunks. An `Event` among them is waited for."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = []
        self.requests = []

    def handle_error(self, request, client_address):
        pass  # a client that hangs up is part of several tests


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        server = self.server
        server.requests.append(
            {**json.loads(self.rfile.read(int(self.headers["content-length"]))), "path": self.path}
        )
        reply = server.replies(server.requests[-1]) if callable(server.replies) else server.replies.pop(0)
        status, chunks = (
            (reply[0], [{"error": {"message": reply[1]}}]) if isinstance(reply, tuple) else (200, reply)
        )
        streaming = status == 200 and server.requests[-1].get("stream")
        self.send_response(status)
        self.send_header("content-type", "text/event-stream" if streaming else "application/json")
        for header in [("transfer-encoding", "chunked"), ("retry-after-ms", "1"), ("connection", "close")]:
            self.send_header(*header)
        self.end_headers()
        for chunk in chunks:
            if chunk is DROP:
                return
            if isinstance(chunk, threading.Event):
                assert chunk.wait(60)
                continue
            named = f"event: {chunk['type']}\n" if "type" in chunk else ""
            data = (f"{named}data: {json.dumps(chunk)}\n\n" if streaming else json.dumps(chunk)).encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        pass


def delta(reason=None, **fields):
    choice = {"index": 0, "delta": fields, "finish_reason": reason}
    return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "any", "choices": [choice]}


def says(text):
    return [delta(role="assistant", content=text), delta("stop")]


def fragment(name=None, arguments=None, **labels):
    function = {
        key: value for key, value in {"name": name, "arguments": arguments}.items() if value is not None
    }
    return delta(tool_calls=[{**labels, "function": function}])


def claude(*blocks, stop="end_turn"):
    """Each block is its start and its deltas. An `Event` among the blocks is waited for."""
    usage = {
        "input_tokens": 5,
        "cache_read_input_tokens": 90,
        "cache_creation_input_tokens": 5,
        "output_tokens": 1,
    }
    events = [{"type": "message_start", "message": {"role": "assistant", "content": [], "usage": usage}}]
    for index, block in enumerate(blocks):
        if not isinstance(block, tuple):
            events.append(block)
            continue
        events.append({"type": "content_block_start", "index": index, "content_block": block[0]})
        events += [{"type": "content_block_delta", "index": index, "delta": part} for part in block[1:]]
        events.append({"type": "content_block_stop", "index": index})
    usage = {"output_tokens": 30, "output_tokens_details": {"thinking_tokens": 20}}
    return [
        *events,
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def text_block(text):
    return {"type": "text", "text": ""}, {"type": "text_delta", "text": text}


def use_block(id, name, *parts):
    deltas = ({"type": "input_json_delta", "partial_json": part} for part in parts)
    return {"type": "tool_use", "id": id, "name": name, "input": {}}, *deltas


def assert_acceptable(messages):
    """Each call has its own id, JSON arguments, and one result right after it."""
    unanswered = []
    for message in messages:
        if message["role"] == "tool":
            unanswered.remove(message["tool_call_id"])
            assert message["content"]
            continue
        assert not unanswered
        for call in message.get("tool_calls", ()):
            assert call["id"]
            assert re.fullmatch(r"[\w-]{1,64}", call["function"]["name"])
            assert call["id"] not in unanswered
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            unanswered.append(call["id"])
    assert not unanswered
