"""Runs to look at. Their models are scripted."""

import anyio
from pydantic import BaseModel

from planstream import Agent, tool
from planstream.testing import ScriptedModel

HOSTILE = "</script><img src=x onerror=\"document.title='hacked'\"><!-- [red]x[/red] \x1b[2J\u202e{{script}}"
PLAN = """\
who = customer(7)
cheap = keep(who, "name")
note = read_note(who.name)
sums = [add(n) for n in (1, 2)]
checked = helper("Check it")
lost = attempt(add(-1), 0)
save(sum(sums))
answer(f"{cheap.name} has {sum(sums)}")
"""


class Customer(BaseModel):
    name: str
    email: str


@tool(effect="read")
async def customer(number: int) -> Customer:
    await anyio.sleep(1)
    return {"name": "Zoë", "email": "zoe@example.com", "card": "4111-1111", "api_key": "sk-of-a-tool"}


@tool(effect="read")
async def read_note(name: str) -> str:
    await anyio.sleep(3)
    return HOSTILE


@tool(effect="read")
async def add(n: float) -> float:
    await anyio.sleep(1)
    if n < 0:
        raise ValueError("zoe@example.com is " + HOSTILE)
    return n + 1


@tool(effect="write")
async def save(total: float) -> None:
    await anyio.sleep(1)


def agent(**options):
    helper = Agent(ScriptedModel(lambda request: "a = add(10)\nanswer(add(a))", first_token=0.5), [add])
    tools = [customer, read_note, add, save, helper.as_tool("helper", effect="read")]
    return Agent(ScriptedModel([PLAN], first_token=0.5, tokens_per_second=60), tools, **options)


async def repaired_chat():
    """The second message of a chat, which takes a repair and a join."""
    wrong = "<plan>\nwho = customer(7)\nanswer(who.nme)\n</plan>"
    right = "Adding.\n<plan>\nwho = customer(7)\nsums = [add(n) for n in (1, 2)]\njoin(sums)\n</plan>"
    model = ScriptedModel(["Hello.", wrong, right, "Zoë has 5."], first_token=0.5, tokens_per_second=60)
    chat = Agent(model, [customer, add]).chat()
    await chat.run("Hi")
    return await chat.run("What does customer 7 have?")
