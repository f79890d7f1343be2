"""Keeps the requests of a long conversation inside a model's context.

The conversation itself only grows. What is sent of it is worked out afresh for each request, by going through
it from the start and shrinking it wherever a request outgrew the room. That depends only on what came before,
so each request begins with the whole of the last one until the next such point, and a provider's cache hits.
Each shrinking frees at least a fifth of the room, and most far more, so there are few.

Old results are shortened first, since their variables still hold them. If that is not enough, the oldest
turns leave, and only their writes are still told. The latest turn and the task stay whole, as do the words
that the caller gave as history, unless the model itself has refused a request as too long.
"""

from collections.abc import Sequence

from planstream.asking.listings import as_listed
from planstream.asking.notes import KEY, note_of, noted
from planstream.compiler.text import cut
from planstream.models.attachments import attachments_of, with_text
from planstream.models.endings import OVERFULL
from planstream.models.protocol import Message, text_of, user_message

BRIEF = 400  # characters of an old result
IMAGE_SIZE = 4_000  # about what one costs, in characters
LEFT_OUT = "(Earlier messages were left out here, to save room.)"


def is_overfull(error: Exception) -> bool:
    return bool(OVERFULL.search(str(error)))


def size_of(messages: Sequence[Message]) -> int:
    return sum(map(_size, messages))


def compacted(messages: Sequence[Message], room: int) -> list[Message]:
    """What is sent of these messages, in about `room` characters besides the system prompt."""
    sent: list[Message] = []
    listed: set[str] = set()
    size, limit, pressed = 0, room, False
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        note = note_of(message)
        if "sent" in note:
            if note["sent"] is None:
                continue
            message = as_listed(message, listed) if "listing" in note else with_text(message, note["sent"])
        sent.append(message)
        size += _size(message)
        if "room" in note:
            room = limit = min(room, note["room"])
            pressed = True
        ends_request = message["role"] != "assistant" and (not following or following["role"] == "assistant")
        if ends_request and size > limit:
            listed.clear()
            sent = [as_listed(kept, listed) for kept in _shrunk(sent, room, pressed=pressed)]
            size = size_of(sent)
            limit = max(room, size + room // 5)
    return sent


def demand_less(messages: Sequence[Message], room: int) -> bool:
    """Note that a model has refused these messages as too long. False if they cannot be made shorter."""
    last, before = messages[-1], size_of(compacted(messages, room))
    shorter = noted(last, room=before // 2)
    if helps := size_of(compacted([*messages[:-1], shorter], room)) < before * 0.95:
        last[KEY] = shorter[KEY]
    return helps


def _shrunk(sent: list[Message], room: int, *, pressed: bool) -> list[Message]:
    latest = max((i for i, message in enumerate(sent) if message["role"] == "assistant"), default=0)
    size = size_of(sent)
    for i, message in enumerate(sent[:latest]):
        if size > room // 3 and _is_result(message):
            sent[i] = _brief(message)
            size -= _size(message) - _size(sent[i])
    if pressed or size > room - room // 5:
        sent = _without_oldest(sent, latest, room, pressed=pressed)
    if pressed and size_of(sent) > room:
        long = [m for m in sent if _is_result(m) and _size(m) > 2 * BRIEF]
        share = max((room - size_of(sent) + size_of(long)) // max(len(long), 1), BRIEF)
        sent = [_shortened(m, cut(text_of(m), share)) if m in long else m for m in sent]
    return sent


def _without_oldest(sent: list[Message], latest: int, room: int, *, pressed: bool) -> list[Message]:
    tasks = [i for i, message in enumerate(sent) if note_of(message).get("kind") == "task"]
    if not tasks:  # there is no telling what the request is about
        return sent
    last = max(latest, tasks[-1]) if pressed else latest
    may_go = {
        i
        for i, message in enumerate(sent)
        if i != tasks[-1]
        and _size(message)
        and (pressed or note_of(message).get("kind", "summary") != "summary")
    }
    size = size_of([sent[i] for i in may_go])
    target = max(room // 2 - (size_of(sent) - size), 0 if pressed else room // 4)
    gone = []
    for i, message in enumerate(sent):
        begins_turn = message["role"] == "assistant" or i in tasks  # a call never leaves without its result
        if i >= last or (size <= target and begins_turn):
            break
        if i in may_go:
            gone.append(i)
            size -= _size(message)
    if not gone:
        return sent
    writes = cut("\n".join(filter(None, (note_of(sent[i]).get("writes") for i in gone))), room // 8)
    told = user_message(f"{LEFT_OUT}\nThey made these changes:\n{writes}" if writes else LEFT_OUT)
    kept = [message for i, message in enumerate(sent[: gone[-1]]) if i not in may_go]
    return [*kept, noted(told, kind="work", writes=writes), *sent[gone[-1] + 1 :]]


def least_size(message: Message) -> int:
    """What a message takes of the room once it is old."""
    if (sent := note_of(message).get("sent", "")) is None:
        return 0
    if listing := note_of(message).get("listing"):
        sent = listing.get("short", sent)
    return _size(_brief(message) if _is_result(message) else with_text(message, sent) if sent else message)


def _brief(message: Message) -> Message:
    brief = note_of(message).get("brief") or cut(text_of(message), BRIEF)
    return noted(_shortened(message, brief), brief=brief)


def _is_result(message: Message) -> bool:
    return message["role"] == "tool" or "brief" in note_of(message)


def _shortened(message: Message, text: str) -> Message:
    if len(text) >= _size(message):
        return message
    return with_text(message, text) if note_of(message).get("attached") else {**message, "content": text}


def _size(message: Message) -> int:
    if message["role"] in ("system", "developer"):
        return 0
    calls = sum(len(call["function"]["arguments"] or "") for call in message.get("tool_calls") or ())
    return 1 + len(text_of(message)) + calls + IMAGE_SIZE * len(attachments_of(message))
