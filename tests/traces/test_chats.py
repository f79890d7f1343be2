"""What a trace says of decisions and chats, and what it hides of a chat's earlier messages."""

import json
from pathlib import Path

import pytest

from planstream import Agent, Done, Store, tool
from planstream.chats.tracing import trace_in
from planstream.comparing.silence import Stopwatch
from planstream.report.timeline import timeline
from planstream.resume.stored_trace import stored_trace
from planstream.testing import ScriptedModel
from planstream.traces import files
from planstream.traces.redaction import redacted
from tests.conftest import on_asyncio
from tests.resume.test_handover import Desk
from tests.traces import runs, stories

PASSWORD = 'hunter2 "quoted"\nand on'
SECRETS = ("hunter2", "41112222", "55556666", "77778888", "second line")


@tool(effect="read")
def log_in(user: str, password: str) -> bool:
    return True


@tool(effect="read")
def cards() -> list[dict]:
    return [
        {"id": "kept-1", "card": 41112222},
        {"id": "kept-2", "card": ["55556666", 77778888]},
        {"id": "kept-3", "card": "first line\nsecond line"},
    ]


@tool(effect="write", approval=True)
def change(password: str) -> None: ...


def assert_hidden(trace, redact="card"):
    assert [word for word in SECRETS if word in json.dumps(trace)]
    assert [word for word in SECRETS if word in json.dumps(redacted(trace, redact))] == []
    assert [word for word in (*SECRETS, "kept-") if word in json.dumps(redacted(trace, True))] == []


@pytest.mark.parametrize(
    "plan",
    [
        f"ok = log_in('ann', {PASSWORD!r})\njoin(ok)",
        f"word = {PASSWORD!r}\njoin(log_in('ann', word))",
        "join(cards())",
        "rows = cards()\njoin(rows[0]['card'], rows[1]['card'])",
        "rows = cards()[0]['card']\njoin(1)",
    ],
    ids=["positional", "by a variable", "rows", "without their names", "only in a variable"],
)
async def test_a_later_page_hides_what_the_first_did(plan):
    model = ScriptedModel(
        [
            f"<plan>{plan}</plan>",
            "Done.",
            "<plan>rows = [rows]\njoin(rows)</plan>" if "rows" in plan else "Hm.",
            "<plan>rows = 0\nanswer('Ok.')</plan>",
            "Bye.",
        ]
    )
    agent = Agent(model, [log_in, cards])
    await (chat := agent.chat()).run("Go")
    await chat.run("More")
    assert_hidden((await agent.chat(state=json.loads(json.dumps(chat.state))).run("Thanks"))._trace())


async def test_a_summary_is_redacted_when_the_messages_that_it_stands_for_are_not_loaded(tmp_path):
    def reply(request):
        if "You write the summary" in request.messages[0]["content"]:
            return "The password is hunter2-abc, and the card is 41112222."
        first = "<plan>log_in('ann', 'hunter2-abc')\ncards()\nanswer('In.')</plan>"
        return first if request.messages[-1]["content"] == "Go" else "Words. " * 400

    agent = Agent(ScriptedModel(reply), [log_in, cards], store=tmp_path / "db", context_tokens=4_000)
    chat = agent.chat("ann")
    for text in ["Go", *["More"] * 5]:
        await chat.run(text)
    state = chat._keeper.read(whole=True).snapshot()["state"]
    assert "kept-" not in json.dumps(state["quoted"])
    trace = (await agent.chat(state=state).run("Thanks"))._trace()
    assert trace["turns"][0]["notes"][0]["kind"] == "summary"
    assert_hidden(trace)
    assert_hidden(trace_in(Store(tmp_path / "db"), "chat:ann"))


async def test_a_paused_a_decided_and_a_rewound_write_are_redacted(tmp_path):
    model = ScriptedModel(["<plan>change('hunter2-abc')\nanswer('Changed.')</plan>", "Hello."])
    chat, store = Agent(model, [change], store=tmp_path / "db").chat("ann"), Store(tmp_path / "db")
    paused = await chat.run("Go")
    assert_hidden(trace_in(store, "chat:ann"), False)
    assert "Unanswered: It is paused at change#1." in timeline(trace_in(store, "chat:ann"))
    await chat.resume({paused.pending[0].node: True})
    assert_hidden(trace_in(store, "chat:ann"), False)
    await chat.rewind()
    assert_hidden((await chat.run("Hi"))._trace(), False)


async def test_a_body_that_is_nested_without_end_does_not_stop_a_chat():
    body = tool(lambda: '{"a": ' * 300 + '"word"' + "}" * 300, name="body", effect="read")
    chat = Agent(ScriptedModel(["<plan>join(body())</plan>", "Read."]), [body]).chat()
    assert (await chat.run("Go")).output == "Read."
    assert json.loads(json.dumps(chat.state))["answered"] == 1


async def test_a_page_can_be_redacted_after_it_was_saved(tmp_path):
    chat = Agent(ScriptedModel(["<plan>join(cards())</plan>", "Found.", "Bye."]), [cards]).chat()
    await chat.run("Go")
    (await chat.run("Thanks")).save(tmp_path / "run.html")
    assert_hidden(trace := files.load(tmp_path / "run.html"))
    assert "kept-2" in json.dumps(redacted(trace, "card"))


def test_a_chat_with_no_store_keeps_its_decisions_and_notes():
    results = on_asyncio(lambda: stories.desk(None))
    turns = results["signed"]._trace()["turns"]
    assert [[note["kind"] for note in turn.get("notes", ())] for turn in turns] == [
        ["prepare"], ["draft", "offer made"], ["offer run"], ["offer dropped"], [], ["handoff"],
    ]  # fmt: skip
    assert [(d["verdict"], d["asked"], d["by"]) for turn in turns for d in turn.get("decisions", ())] == [
        ("edited", "approval", "stored"),
        ("done", "external", "stored"),
    ]
    drafted = results["drafted"]._trace()
    assert (drafted["sent_at"], drafted["silence"]) == pytest.approx((0.75, 1.25))


def test_the_silence_is_what_a_comparison_measures():
    async def main():
        billing = Agent(stories.scripted("Let me see.\n<plan>join(add(1))</plan>", "Two."), [runs.add])
        chat = Agent(stories.scripted("<plan>handoff('b')</plan>"), handoffs={"b": billing}).chat()
        stopwatch = Stopwatch()
        async with chat.stream("Add") as run:
            await stopwatch.follow(run)
        return stopwatch.silence, run.result._trace()["silence"]

    assert on_asyncio(main) == pytest.approx((2.5, 2.5))


async def test_a_settled_doubt_is_in_the_trace():
    @tool(effect="write")
    def pay() -> str:
        raise TimeoutError

    chat = Agent(
        ScriptedModel(["<plan>pay()</plan>", "It failed.", "<plan>answer(pay())</plan>"]), [pay]
    ).chat()
    await chat.run("Pay")
    paused = await chat.run("Try again")
    trace = (await chat.resume({paused.pending[0].node: Done("Paid.")}))._trace()
    assert trace["nodes"]["pay#1"]["decisions"] == [{"verdict": "done", "asked": "doubt", "by": "stored"}]


async def test_a_stored_run_has_its_decisions_even_if_it_left_no_trace(tmp_path):
    live = (await stories.by_callback(store=tmp_path / "db"))._trace()["nodes"]["b"]["decisions"]
    assert (live[0]["by"], live[0]["before"], live[0]["after"]) == (
        "callback",
        {"amount": 80},
        {"amount": 50},
    )
    entries = Store(tmp_path / "db").entries("decided")
    for kept in (entries, [entry for entry in entries if entry["type"] != "trace"]):
        assert stored_trace("decided", kept)["nodes"]["b"]["decisions"] == live


async def test_a_handover_is_noted_and_the_yes_from_before_it_is_on_the_new_call(tmp_path):
    node = await (desk := Desk(tmp_path / "db")).pause()
    result = await desk.run("<plan>answer(refund(1, 50))</plan>", decisions={node: True})
    for trace in (result._trace(), trace_in(Store(tmp_path / "db"), result.run_id)):
        assert "Handover: " in timeline(trace)
        assert "refund#1: approved" in timeline(trace)


def test_the_sample_of_format_3_opens():
    text = timeline(files.load(Path(__file__).with_name("format-3.json")))
    assert "User: W7 is broken" in text
    assert "paid: edited: amount from 80 to 50" in text
