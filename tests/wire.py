"""A scripted loopback server that speaks OpenAI's two protocols and Anthropic's, quirks and all."""

import http.server
import json
import re
import threading

DROP = object()  # closes the connection in the middle of the body


class Wire(http.server.ThreadingHTTPServer):
    """Each reply is a status, a message and any more fields, or a list of chunks and `Event`s to wait for."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = []
        self.requests = []
        self.headers = {}  # of the latest
        self.keeps_alive = False
        self.ports = []  # the client's, for each request

    def handle_error(self, request, client_address):
        pass  # a client that hangs up is part of several tests


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.ports.append(self.client_address[1])
        self.send_response(404)
        self.send_header("content-length", "0")
        self.end_headers()

    def do_POST(self):
        server = self.server
        server.ports.append(self.client_address[1])
        server.headers = self.headers
        server.requests.append(
            {**json.loads(self.rfile.read(int(self.headers["content-length"]))), "path": self.path}
        )
        reply = server.replies(server.requests[-1]) if callable(server.replies) else server.replies.pop(0)
        status, chunks = (
            (reply[0], [{"error": {"message": reply[1]}, **dict(*reply[2:])}])
            if isinstance(reply, tuple)
            else (200, reply)
        )
        streaming = status == 200 and server.requests[-1].get("stream")
        self.send_response(status)
        self.send_header("content-type", "text/event-stream" if streaming else "application/json")
        connection = "keep-alive" if server.keeps_alive else "close"
        for header in [("transfer-encoding", "chunked"), ("retry-after-ms", "1"), ("connection", connection)]:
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


def responds(*items, incomplete=None, error=None):
    """A stream of the Responses API. Each item is itself, what it has when it begins, and its deltas."""
    response = {"id": "r", "object": "response", "created_at": 1, "model": "any", "output": []}
    events = [{"type": "response.created", "response": {**response, "status": "in_progress"}}]
    for index, (item, at_first, kind, parts) in enumerate(items):
        place, item = {"output_index": index}, {"id": f"item_{index}", **item}
        events.append({"type": "response.output_item.added", **place, "item": item | at_first})
        within = {**place, "item_id": item["id"], "content_index": 0}
        events += [{"type": f"response.{kind}.delta", **within, "delta": part} for part in parts]
        events.append({"type": "response.output_item.done", **place, "item": item})
    status = "failed" if error else "incomplete" if incomplete else "completed"
    usage = {"input_tokens": 100, "output_tokens": 30, "total_tokens": 130}
    usage["input_tokens_details"] = {"cached_tokens": 90, "cache_write_tokens": 5}
    usage["output_tokens_details"] = {"reasoning_tokens": 20}
    response |= {
        "status": status,
        "usage": usage,
        "incomplete_details": incomplete and {"reason": incomplete},
    }
    response["error"] = error and {"code": "server_error", "message": error}
    events.append({"type": f"response.{status}", "response": response})
    return [{**event, "sequence_number": number} for number, event in enumerate(events)]


def message_item(text, phase=None):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "role": "assistant", "content": content, "phase": phase}
    return item, {"content": []}, "output_text", [text]


def function_call(id, name, *parts):
    item = {"type": "function_call", "call_id": id, "name": name, "arguments": "".join(parts)}
    return item, {"arguments": ""}, "function_call_arguments", parts


def reasoning_item(encrypted):
    item = {"type": "reasoning", "summary": [], "encrypted_content": encrypted}
    return item, {"encrypted_content": None}, "", []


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
