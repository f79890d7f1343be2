"""Tools with no body, whose results come from outside. Every model here is scripted."""

import anyio
import pytest

from planstream import Agent, Done, JournalError, Recipe, RunFailed, Tool, run_plan, tool
from planstream.cli import deciding
from planstream.testing import ScriptedModel


@tool(effect="read", external=True)
def ask(question: str) -> str:
    """Ask the user."""


@tool(effect="write", external=True)
def ship(order: int) -> int:
    """Ship an order, and give its parcel's number."""


def scripted(*plans):
    return ScriptedModel([f"<plan>\n{plan}\n</plan>" for plan in plans])


def waits_for(result):
    return [(request.node, request.kind) for request in result.pending]


@pytest.fixture
def stored(tmp_path):
    def run(plan, tools=(ask, ship), **decisions):
        given = decisions.pop("given", decisions)
        return run_plan(plan, tools, store=tmp_path / "runs.db", run_id="r", decisions=given)

    return run


@pytest.fixture(params=[False, True], ids=["memory", "store"])
def chat_of(request, tmp_path):
    store = tmp_path / "chats.db" if request.param else None
    return lambda model, tools=(ask, ship), **options: Agent(model, tools, store=store, **options).chat()


async def test_several_wait_at_once_and_are_answered_one_by_one(stored):
    plan = "a = ask('A?')\nb = ask('B?')\np = ship(len(a + b))\nanswer([a, b, p])"
    assert waits_for(await stored(plan)) == [("a", "external"), ("b", "external")]
    assert waits_for(await stored(plan, b=Done("yy"))) == [("a", "external")]
    assert (await stored(plan, a=Done("x"))).pending[0].args == {"order": 3}
    assert waits_for(await stored(plan)) == [("p", "external")]
    assert (await stored(plan, p=Done(7))).output == ["x", "yy", 7]
    assert (await stored(plan)).output == ["x", "yy", 7]


async def test_a_result_must_fit_and_a_yes_is_none(stored):
    plan = "p = ship(1)\nanswer(p)"
    await stored(plan)
    for decision, problem in [(True, "external call"), (Done("soon"), "does not fit")]:
        with pytest.raises(JournalError, match=problem):
            await stored(plan, p=decision)
    assert waits_for(await stored(plan)) == [("p", "external")]
    assert (await stored(plan, p=Done(4))).output == 4


@pytest.mark.parametrize("call", ["ship(1)", "ask('?')"])
async def test_a_reason_fails_it(stored, call):
    plan = f"try:\n    x = {call}\nexcept Exception as e:\n    x = str(e)\ny = ask(x)\nanswer(y)"
    await stored(plan)
    assert "no van" in (await stored(plan, x="no van")).pending[0].args["question"]
    assert (await stored(plan, y=Done("ok"))).output == "ok"


async def test_approval_comes_first(stored):
    plan, tools = "p = ship(1)\nanswer(p)", [ship.with_options(approval=True)]
    assert waits_for(await stored(plan, tools)) == [("p", "approval")]
    assert waits_for(await stored(plan, tools, p=True)) == [("p@2", "external")]
    assert (await stored(plan, tools, given={"p@2": Done(2)})).output == 2


async def test_a_run_that_cannot_pause_says_so():
    with pytest.raises(RunFailed, match="external, and only a chat or a run with a `store`"):
        await run_plan("ask('?')", [ask])


async def test_one_from_a_schema_in_a_chat_under_a_hook(chat_of):
    seen = []

    class Hook:
        async def wrap_tool(self, call, proceed):
            seen.append(result := await proceed(call))
            return result

    schema = {"type": "object", "properties": {"colour": {"type": "string"}}, "required": ["colour"]}
    paint = Tool.from_schema("paint", "Paint the page.", schema, external=True)
    chat = chat_of(scripted("answer(paint('red'))"), [paint], hooks=[Hook()])
    assert (await chat.run("Paint")).pending == chat.pending
    (request,) = chat.pending
    assert (request.kind, request.args) == ("external", {"colour": "red"})
    assert (await chat.resume({request.node: Done("painted")})).output == "painted"
    assert seen == ["painted"]


@pytest.mark.parametrize("kind", ["agent", "recipe"])
async def test_inside_a_nested_call(chat_of, kind):
    if kind == "agent":
        inner = Agent(scripted("answer(ship(1))"), [ship]).as_tool(name="inner", description="Ships.")
    else:
        inner = Recipe("def inner(task: str):\n    answer(ship(1))").as_tool([ship])
    chat = chat_of(scripted("answer(inner('go'))"), [inner])
    (request,) = (await chat.run("Ship")).pending
    assert (await chat.resume({request.node: Done(5)})).output == "5"


@pytest.mark.parametrize("way", ["replace", "rewind"])
async def test_an_abandoned_write_leaves_a_doubt(chat_of, way):
    chat = chat_of(scripted("ship(1)\nanswer('a')", "answer(again(ship(1)))"))
    await chat.run("Ship")
    if way == "rewind":
        await chat.rewind()
    (doubt,) = (await chat.run("Ship it", if_busy="replace")).pending
    assert doubt.kind == "doubt"
    (request,) = (await chat.resume({doubt.node: True})).pending
    assert request.kind == "external"
    assert (await chat.resume({request.node: Done(3)})).output == "3"


async def test_a_write_that_was_refused_leaves_none(chat_of):
    chat = chat_of(ScriptedModel(["<plan>ship(1)</plan>", "No van.", "<plan>ship(1)</plan>"]))
    await chat.run("Ship")
    await chat.resume({chat.pending[0].node: False})
    assert [request.kind for request in (await chat.run("Now?")).pending] == ["external"]


def test_a_draft_asks_only_once_it_is_sent(virtually):
    async def main():
        model = scripted("answer(ask('?'))")
        chat = Agent(model, [ask]).chat()
        async with chat.draft("Hi") as draft:
            await anyio.sleep(5)
            assert chat.pending == []
            return (await draft.send("Hi")).pending[0].kind, len(model.requests)

    assert virtually(main) == ("external", 1)


@pytest.mark.parametrize(
    ("typed", "decision"),
    [("42", Done("42")), ("=[42]", Done([42])), ("! no", "no"), ("!", False), ("", None)],
)
def test_at_a_terminal(monkeypatch, typed, decision):
    monkeypatch.setattr(deciding, "_prompt", lambda request, question: typed)
    assert deciding.ASK_FOR_OUTCOME["external"](None) == decision


def test_options_that_need_a_body_are_refused():
    with pytest.raises(ValueError, match="takes no timeout"):
        ask.with_options(timeout=1)
    with pytest.raises(TypeError, match="needs a function"):
        Tool.from_schema("x", "", {"type": "object"})
