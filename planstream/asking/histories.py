"""Turns the earlier messages that a caller has into ours, which are those of Chat Completions.

They may be LangChain's or pydantic-ai's, and may have been trimmed to the last few.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from planstream.asking.messages import words_of
from planstream.models.attachments import Part, as_part, text_part
from planstream.models.protocol import Message
from planstream.workers.documents import Document
from planstream.workers.frameworks import is_instance
from planstream.workers.images import Image


def as_messages(history: Iterable[Any]) -> list[Message]:
    return [message for given in history for message in _converted(given)]


def paired(messages: Sequence[Message]) -> list[Message]:
    """As many messages, but a call with no result, or a result with no call, is words.

    A provider refuses either as it is.
    """
    groups: list[list[Message]] = []  # each message, with the results that follow it
    for message in messages:
        if message["role"] == "tool" and groups:
            groups[-1].append(message)
        else:
            groups.append([message])
    return [message for group in groups for message in (group if _is_whole(group) else words_of(group))]


def _is_whole(group: list[Message]) -> bool:
    calls = {call["id"] for call in group[0].get("tool_calls") or ()}
    return calls == {message.get("tool_call_id") for message in group if message["role"] == "tool"}


def _converted(given: Any) -> Iterable[Message]:
    if isinstance(given, Mapping) and "role" in given:
        return [given]  # type: ignore[list-item]
    if is_instance(given, "langchain_core", "BaseMessage"):
        from langchain_core.messages import convert_to_openai_messages

        return list(convert_to_openai_messages([given]))
    if is_instance(given, "pydantic_ai", "ModelResponse"):
        calls = [
            {
                "id": c.tool_call_id,
                "type": "function",
                "function": {"name": c.tool_name, "arguments": c.args_as_json_str()},
            }
            for c in given.tool_calls
        ]
        reply = {"role": "assistant", "content": given.text} | ({"tool_calls": calls} if calls else {})
        return [reply] if given.text or calls else []
    if is_instance(given, "pydantic_ai", "ModelRequest"):
        return sorted(_of_request(given), key=lambda message: message["role"] != "tool")
    raise TypeError(
        'history must be messages, such as [{"role": "user", "content": "Hello"}], or those of LangChain or '
        f"pydantic-ai, not {given!r:.60}"
    )


def _of_request(request: Any) -> Iterator[Message]:
    for part in request.parts:
        if part.part_kind == "system-prompt":
            yield {"role": "system", "content": part.content}
        elif part.part_kind == "user-prompt":
            content = part.content
            yield {"role": "user", "content": content if isinstance(content, str) else list(_parts(content))}
        elif part.part_kind == "tool-return":
            yield {"role": "tool", "tool_call_id": part.tool_call_id, "content": part.model_response_str()}
            if part.files:
                yield {"role": "user", "content": list(_parts(part.files))}
        elif part.part_kind == "retry-prompt":
            to = {"role": "tool", "tool_call_id": part.tool_call_id} if part.tool_name else {"role": "user"}
            yield to | {"content": part.model_response()}
        else:
            raise TypeError(
                f"history holds pydantic-ai's {type(part).__name__}, which planstream cannot send"
            )


def _parts(content: Iterable[Any]) -> Iterator[Part]:
    for item in content:
        kind = getattr(item, "kind", "")
        if isinstance(item, str) or kind == "text-content":
            yield text_part(item if isinstance(item, str) else item.content)
        elif kind == "binary":
            yield as_part((Image if item.is_image else Document)(item.data, item.media_type))
        elif kind == "image-url":
            yield {"type": "image_url", "image_url": {"url": item.url}}
        elif kind != "cache-point":
            raise TypeError(f"history holds pydantic-ai's {type(item).__name__}. Give it as BinaryContent.")
