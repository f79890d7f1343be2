"""Makes the loopback server refuse what each provider's real one does.

No hosted service is reached from here, so each rule names the source that it was taken from. "pydantic-ai" is
that package's source, which records what its authors saw of the live APIs.
"""

import hashlib
import json
import re

from planstream.models import Request
from planstream.models.protocol import text_of
from tests.wire import (
    claude,
    delta,
    fragment,
    function_call,
    message_item,
    responds,
    says,
    text_block,
    use_block,
)

STALE = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
TEXT_KEYS = {"type", "text", "citations", "cache_control"}
IMAGE_TYPES = {"image/jpeg", "image/png", "image/gif", "image/webp"}
MESSAGE_KEYS = {
    "role",
    "content",
    "name",
    "tool_calls",
    "tool_call_id",
    "reasoning_content",
    "reasoning_details",
}


def api_of(request):
    return request["path"].split("?")[0].rpartition("/")[2]


def enforce(wire, replies):
    """Serve `replies`, a list or a function, to the requests that break no rule. Returns the refusals."""
    refusals = []

    def reply(request):
        rules = {"completions": _chat, "responses": _responses, "messages": _messages}[api_of(request)]
        for problem in rules(request, wire.headers):
            refusals.append(problem)
            return 400, problem
        return replies(request) if callable(replies) else replies.pop(0)

    wire.replies = reply
    return refusals


def reply_to(request, said):
    """Text, or a list of `ToolUse`s, as the API of this request streams it."""
    if isinstance(said, str):
        forms = {"completions": says(said), "responses": responds(message_item(said))}
        return forms.get(api_of(request)) or claude(text_block(said))
    calls = [(f"call_{len(str(request))}_{i}", use.name, use.arguments) for i, use in enumerate(said)]
    if api_of(request) == "responses":
        return responds(*(function_call(*call) for call in calls))
    if api_of(request) == "messages":
        return claude(*(use_block(*call) for call in calls), stop="tool_use")
    return [*(fragment(*call[1:], index=i, id=call[0]) for i, call in enumerate(calls)), delta("tool_calls")]


def as_request(body):
    """The words of a request to the Responses API, for a scripted player."""
    messages = []
    for item in body["input"]:
        role = item.get("role") or {"function_call": "assistant"}.get(item["type"], "tool")
        if not (role == "assistant" and messages and messages[-1]["role"] == role):
            messages.append({"role": role, "content": text_of(item)})
    return Request(messages)


def signature_after(request, turns=None):
    """The signature of a thinking block that follows this request's prompt, tools and first `turns`."""
    blocks = [block for turn in request["messages"][:turns] for block in turn["content"]]
    bare = [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]
    prefix = json.dumps([request.get("system"), request.get("tools"), bare], sort_keys=True)
    return hashlib.sha256(prefix.encode()).hexdigest()


def _nodes(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _nodes(inner)


def _openai_schema(schema):
    # The API's error, as reported in github.com/nspady/google-calendar-mcp/issues/39.
    if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}:
        yield "schema must have type 'object' and no union at the top level"
    # The API's error for a tuple, as reported in github.com/AnswerDotAI/fastcore/issues/798.
    if any(n.get("type") == "array" and not isinstance(n.get("items"), dict) for n in _nodes(schema)):
        yield "array schema missing items"


def _breakpoints(request):
    # openai, types/responses/response_create_params.py: "Supported for `gpt-5.6` and later models".
    if "prompt_cache_breakpoint" in json.dumps(request) and not request["model"].startswith(
        ("gpt-5.6", "gpt-6")
    ):
        yield "prompt_cache_breakpoint is not supported on this model"


def _chat(request, headers):
    yield from _breakpoints(request)
    for message in request["messages"]:
        model, calls = request["model"], message.get("tool_calls")
        # The errors of Groq, DeepSeek and Gemini, as other libraries' users have reported them.
        if message.keys() - MESSAGE_KEYS or (
            "llama" in model and re.search("reasoning_|extra_", str(message))
        ):
            yield "property is unsupported"
        if model.startswith("deepseek-v4") and calls and "reasoning_content" not in message:
            yield "The reasoning_content in the thinking mode must be passed back to the API."
        if model.startswith("gemini-3") and calls and "thought_signature" not in str(calls[0]):
            yield "Function call is missing a thought_signature in functionCall parts."
    # pydantic-ai, profiles/openai.py: openai_chat_function_tools_require_reasoning_off.
    reasons = request["model"].startswith("gpt-6") and request.get("reasoning_effort") != "none"
    if reasons and request.get("tools"):
        yield "Function tools are not supported while reasoning. Use /v1/responses."
    for tool in request.get("tools", ()):
        yield from _openai_schema(tool["function"]["parameters"])
    # pydantic-ai, models/openai: Chat Completions is sent a text file as text, and any other with a name.
    for file in (node["file"] for node in _nodes(request["messages"]) if node.get("type") == "file"):
        if not (file.get("filename") and file["file_data"].startswith("data:application/pdf;base64,")):
            yield "a file must be a PDF with a filename"


def _responses(request, headers):
    yield from _breakpoints(request)
    # openai, types/responses/function_tool_param.py: these are required, and not under "function".
    for tool in (tool for tool in request.get("tools", ()) if tool["type"] == "function"):
        if not {"type", "name", "parameters", "strict"} <= tool.keys():
            yield "Missing required parameter in tools"
        yield from _openai_schema(tool["parameters"])
    # openai, types/responses/response_reasoning_item_param.py: with store=False, only its content will do.
    for item in request["input"]:
        if item.get("type") == "reasoning" and not (item.get("encrypted_content") and "summary" in item):
            yield "Item not found. Items are not persisted when `store` is set to false."
        # The API's error, as reported in github.com/NousResearch/hermes-agent/issues/97427.
        if "id" in item and any(i.get("type") == "reasoning" and "id" not in i for i in request["input"]):
            yield "Item was provided without its required 'reasoning' item"
        # openai, types/responses/easy_input_message_param.py, and the types of content that it names.
        if "role" in item and not item.keys() <= {"role", "content", "phase", "type"}:
            yield "Unknown parameter in input"
        for part in item["content"] if isinstance(item.get("content"), list) else ():
            if part["type"] not in ("input_text", "input_image", "input_file"):
                yield f"Invalid value: {part['type']}"
    calls, outputs = (
        sorted(item["call_id"] for item in request["input"] if item.get("type") == kind)
        for kind in ("function_call", "function_call_output")
    )
    if calls != outputs:
        yield "No tool output found for function call"


def _messages(request, headers):
    thinking = request.get("thinking", {})
    # Anthropic's guide to prompt caching: at most four markers, and the longer lives come first.
    marked = [*_nodes([request.get("system"), request["messages"]]), request]
    lives = [node["cache_control"].get("ttl", "5m") for node in marked if "cache_control" in node]
    if lives != sorted(lives) or len(lives) > 4:
        yield "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block"
    # anthropic, types/thinking_config_enabled_param.py: the budget must be less than max_tokens.
    if thinking.get("budget_tokens", 0) >= request["max_tokens"]:
        yield "`max_tokens` must be greater than `thinking.budget_tokens`"
    # The API's error, as reported in github.com/anthropics/claude-code/issues/5319.
    if any(
        tool.get("input_schema", {}).keys() & {"oneOf", "anyOf", "allOf"} for tool in request.get("tools", ())
    ):
        yield "input_schema does not support oneOf, allOf, or anyOf at the top level"
    # anthropic, types/document_block_param.py: a document is a PDF in base64, or plain text.
    for source in (node["source"] for node in _nodes(request["messages"]) if node.get("type") == "document"):
        if (source["type"], source["media_type"]) not in (
            ("base64", "application/pdf"),
            ("text", "text/plain"),
        ):
            yield "document.source: Input should be 'application/pdf'"
    # anthropic, types/thinking_block_param.py has no cache_control, and text may not be blank.
    for block in (block for turn in request["messages"] for block in turn["content"]):
        if block["type"] == "text" and not (block["text"].strip() and block.keys() <= TEXT_KEYS):
            yield "text content blocks must contain non-whitespace text, and no extra inputs"
        if block["type"] == "thinking" and "cache_control" in block:
            yield "thinking.cache_control: Extra inputs are not permitted"
        # anthropic, types/base64_image_source_param.py
        if block["type"] == "image" and block["source"].get("media_type", "image/png") not in IMAGE_TYPES:
            yield "media_type: Input should be 'image/jpeg', 'image/png', 'image/gif' or 'image/webp'"
    # Anthropic's guide to structured outputs: every object must be closed.
    objects = (node for node in _nodes(request.get("output_config")) if node.get("type") == "object")
    if any(node.get("additionalProperties") is not False for node in objects):
        yield "For 'object' type, 'additionalProperties' must be explicitly set to false"
    # pydantic-ai, models/anthropic/_thinking_binding.py, for all that follows.
    if "block_binding" in thinking and (
        "thinking-binding-controls-2026-08-01" not in headers.get("anthropic-beta", "")
        or thinking.get("type") != "adaptive"
    ):
        yield "thinking.block_binding: Extra inputs are not permitted"
    drops = thinking.get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block"
    for i, turn in enumerate(request["messages"]):
        signatures = {block["signature"] for block in turn["content"] if block["type"] == "thinking"}
        if signatures - {signature_after(request, i)} and not drops:
            yield STALE
