"""Runs in which people decide things, and chats. Their models are scripted."""

import anyio
from pydantic import BaseModel, Field

from planstream import Agent, Done, Edited, run_plan, tool
from planstream.testing import ScriptedModel
from tests.traces import runs

LONG = "refunds_of_the_customers_who_wrote_in_during_the_last_quarter_of_the_year"
OFFER = 'Shall I refund W7?\n<on_yes>\npaid = refund("W7", 80)\nanswer("Refunded.")\n</on_yes>'


def scripted(*replies, pace=1):
    return ScriptedModel(list(replies), first_token=pace / 2)


@tool(effect="write", approval=True)
async def refund(order: str, amount: int) -> int:
    return amount


@tool(effect="write", external=True)
def sign(order: str) -> str: ...


class Page(BaseModel):
    user_name: str = Field(alias="userName")
    body: str


@tool(effect="read")
def fetch(query: str) -> Page:
    return {"userName": "ann", "body": "x" * 60_000, "card": "4111"}


@tool(effect="read")
def echo(text: str) -> dict[str, str]:
    return {"found": "haystack"}


def by_callback(**options):
    verdicts = {"W1": True, "W2": Edited({"amount": 50}), "W3": runs.HOSTILE}
    plan = "a = refund('W1', 10)\nc = attempt(refund('W3', 900), 0)\nb = refund('W2', 80)\nanswer(a + b + c)"
    agent = Agent(
        scripted(plan, "60", pace=0), [refund], approve=lambda asked: verdicts[asked.args["order"]], **options
    )
    return agent.run("Refund them", run_id="decided")


async def desk(store):
    """A chat with one of everything. Returns the result of each step, by name.

    It takes time only if it has no store, since a store's threads do not follow a virtual clock.
    """
    pace = 0 if store else 1

    @tool(effect="read")
    async def add(n: int) -> int:
        await anyio.sleep(pace)
        return n + 1

    billing = Agent(scripted("<plan>answer(sign('W7'))</plan>", pace=pace), [sign])
    model = scripted(
        "<plan>n = add(1)\njoin(n)</plan>",
        OFFER,
        "I refunded 50.",
        "Or all?\n<on_yes>\nnothing()\n</on_yes>",
        "<plan>handoff('billing')</plan>",
        pace=pace,
    )
    agent = Agent(model, [add, refund], store=store, handoffs={"billing": billing})
    chat = agent.chat(store and "ann")
    results = {"prepared": await chat.prepare("first = add(0)")}
    async with chat.draft("W7 is broken") as draft:
        await anyio.sleep(0.75 * pace)
        results["drafted"] = await draft.send("W7 is broken")
    results["paused"] = paused = await chat.accept(chat.offer.id)
    chat = agent.chat("ann") if store else agent.chat(state=chat.state)
    results["resumed"] = await chat.resume({paused.pending[0].node: Edited({"amount": 50})})
    results["dropped"] = await chat.run("And W8?")
    handed = await chat.run("Sign it")
    results["signed"] = await chat.resume({handed.pending[0].node: Done("Signed.")})
    return results


def odd_values():
    plan = f"page = fetch('a')\necho('y' * 300 + 'needle')\n{LONG} = [add(n) for n in range(12)]"
    return run_plan(plan, [fetch, echo, runs.add], raw=True)


def failure_inside():
    helper = Agent(scripted("answer(attempt(add(-1), 0))", "0"), [runs.add])
    return run_plan("checked = helper('Check it')", [helper.as_tool("helper", effect="read")])
