"""A chat with many tools lists each once, for as long as that list is sent. The model is scripted."""

import re

from planstream import Agent, tool
from planstream.asking.compaction import compacted
from planstream.testing import ScriptedModel

TOOLS = [
    tool(lambda: 1, name=f"{topic}_{number}", effect="read")
    for topic in ("mail", "bank")
    for number in range(30)
]


def listed(messages):
    return re.findall(r"^((?:mail|bank)_\d+)\(", "\n".join(m["content"] for m in messages), re.MULTILINE)


async def test_a_message_lists_only_new_tools_and_a_rewind_takes_its_list_back():
    chat = Agent(model := ScriptedModel(lambda request: "Yes."), TOOLS).chat()
    for text in ("mail", "mail", "bank, bank"):
        await chat.run(text)
    assert [len(listed(request.messages[-1:])) for request in model.requests[:2]] == [30, 0]
    assert len(names := listed(model.requests[-1].messages)) == len(set(names))
    assert model.requests[2].messages[:3] == model.requests[1].messages[:3]
    await chat.rewind(3)
    await chat.run("mail")
    assert len(listed(model.requests[-1].messages)) == 30


async def test_they_are_listed_again_once_their_list_has_left():
    model = ScriptedModel(lambda request: "word " * 300)
    chat = Agent(model, TOOLS, context_tokens=2000).chat()
    for _ in range(12):
        await chat.run("mail")
    asked = [
        request.messages
        for request in model.requests
        if "Task: mail" in request.messages[-1]["content"][-12:]
    ]
    assert len(asked) == 12 < len(model.requests)  # the others wrote summaries
    assert {len(listed(messages)) for messages in asked} == {30}
    assert len(listed(compacted(chat.state["messages"][:-1], 4000))) == 30
