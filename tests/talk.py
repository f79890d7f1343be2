"""What the tests of turns and chats share. Models are scripted."""

from planstream import Agent, Words
from planstream.models.protocol import text_of
from planstream.testing import ScriptedModel


def plan(*lines):
    return "<plan>\n" + "\n".join(lines) + "\n</plan>"


async def talk(replies, tools, **options):
    """The result, and the last message of each request."""
    model = ScriptedModel(replies)
    result = await Agent(model, tools, **options).run("the task")
    assert len(model.requests) == len(replies)
    return result, [text_of(request.messages[-1]) for request in model.requests]


def messages_in(events):
    said = {}
    for event in events:
        if isinstance(event, Words):
            said[event.message] = said.get(event.message, "") + event.text
    return list(said.values())


class Chunked:
    """A model that gives each reply in pieces of one size."""

    def __init__(self, replies, size):
        self.replies, self.size, self.requests = list(replies), size, []

    async def stream(self, request):
        self.requests.append(request)
        reply = self.replies.pop(0)
        for start in range(0, len(reply), self.size):
            yield reply[start : start + self.size]
