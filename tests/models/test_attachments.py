"""Images and documents, from a task or a history to each provider's request."""

import base64
import json

import pytest

from benchmarks.player import Player
from planstream import Agent, Document, Image, JournalError, ModelError, PlanCache, tool
from planstream.models import LocalModel, OpenAIModel, OpenAIResponsesModel
from planstream.models.attachments import as_part, attachments_of
from planstream.strategies import Compiler
from planstream.testing import ScriptedModel, replay
from tests.models.rules import enforce, reply_to
from tests.strategies.conformance import ALL, REFUND, Desk

PHOTO, PDF = Image(b"\x89PNG photo"), Document(b"%PDF \xff invoice")
FILES = [as_part(PHOTO), as_part(PDF)]
TASK = ["Compare", PHOTO, "with", PDF]
MODELS = [
    "openai:any",
    "openai-responses:any",
    "anthropic:any",
    "pydantic-ai:anthropic:any",
    "pydantic-ai:openai-chat:any",
]


def files_in(request):
    return [part for message in request.messages for part in attachments_of(message)]


@pytest.mark.parametrize("strategy", ALL)
async def test_each_role_that_is_given_the_task_is_given_its_files(strategy):
    model = Player(REFUND).model()
    result = await Agent(model, Desk().tools, strategy=strategy).run([REFUND.task, PHOTO, PDF])
    assert result.output == REFUND.answer
    assert [files_in(request) for request in model.requests] == [FILES] * len(model.requests)
    assert attachments_of(result.messages[0]) == FILES


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("in_history", [False, True])
async def test_each_adapter_sends_them_in_order(wire, model, in_history):
    enforce(wire, lambda request: reply_to(request, "Alike."))
    task = [*TASK, Document("naïve,1".encode("utf-8-sig"), "text/csv")]
    history = (await Agent(ScriptedModel(["Ok."])).run(task)).messages if in_history else []
    await Agent(model).run("And?" if in_history else task, history=history)
    sent = json.dumps(wire.requests[0], ensure_ascii=False)
    photo, pdf = (base64.b64encode(file.data).decode() for file in (PHOTO, PDF))
    places = [sent.index(text) for text in ('"Compare"', photo, '"with"', pdf, "naïve,1")]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("make", "part", "message"),
    [
        (lambda: OpenAIModel("any", vision=False), FILES[0], "image/png"),
        (lambda: OpenAIResponsesModel("any", vision=False), FILES[1], "application/pdf"),
        (lambda: LocalModel("never-loaded.gguf"), FILES[0], "local model cannot take"),
        (lambda: "anthropic:any", as_part(Document(b"PK", "application/zip")), "application/zip"),
        (lambda: "anthropic:any", {"type": "input_audio", "input_audio": {"data": "AA=="}}, "input_audio"),
        (lambda: "pydantic-ai:anthropic:any", {"type": "file", "file": {"file_id": "f"}}, "cannot take"),
        (lambda: "openai:any", as_part(Document(b"\xff", "text/plain")), "not UTF-8"),
    ],
)
async def test_what_a_model_cannot_take_is_an_error(wire, make, part, message):
    with pytest.raises(ModelError, match=message):
        await Agent(make()).run("And?", history=[{"role": "user", "content": [part]}])
    assert wire.requests == []


async def test_a_model_that_cannot_see_reads_a_text_document_and_gives_way_for_an_image(wire):
    enforce(wire, lambda request: reply_to(request, "Ok."))
    agent = Agent([OpenAIModel("blind", vision=False), "anthropic:any"])
    results = [await agent.run(["Read.", file]) for file in (Document(b"a,b", "text/csv"), PHOTO)]
    assert [result.nodes["planner#1"].model for result in results] == ["openai:blind", "anthropic:any"]
    assert "a,b" in wire.requests[0]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ([], "empty list"),
        (PHOTO, "not Image"),
        ([{"role": "user", "content": "Hi"}], "history="),
        ([Document(b"")], "empty"),
        ([Image(b"x", "application/pdf")], "not a media type"),
        ([Document(b"x", "pdf")], "not a media type"),
    ],
)
async def test_a_bad_task_is_a_clear_error(task, message):
    with pytest.raises((TypeError, ValueError), match=message):
        await Agent(ScriptedModel([])).run(task)


def test_a_file_is_made_of_bytes():
    with pytest.raises(TypeError, match="read_bytes"):
        Image("cat.png")


@tool(effect="write", approval=True)
def pay() -> str:
    return "paid"


async def test_a_stored_run_resumes_with_the_same_files_only(tmp_path):
    model = ScriptedModel(["<plan>p = pay(); join(p)</plan>", "Paid."])
    agent = Agent(model, [pay], store=tmp_path / "runs.db")
    assert (await agent.run(TASK, run_id="r")).pending
    with pytest.raises(JournalError, match="other images or documents"):
        await agent.run([*TASK[:3], Document(b"another")], run_id="r", decisions={"p": True})
    assert (await agent.run(TASK, run_id="r", decisions={"p": True})).output == "Paid."
    assert files_in(model.requests[1]) == FILES
    assert attachments_of((await replay(tmp_path / "runs.db", "r", agent)).messages[0]) == FILES


@pytest.mark.parametrize("stored", [False, True])
async def test_a_chat_keeps_them_through_a_pause_a_failure_and_its_state(tmp_path, stored):
    model = ScriptedModel(["<plan>p = pay(); join(p)</plan>", "Paid.", ModelError("down"), "Yes."])
    agent = Agent(model, [pay], store=tmp_path / "runs.db" if stored else None)

    def reopened(chat):
        return agent.chat(chat.name) if stored else agent.chat(state=json.loads(json.dumps(chat.state)))

    await (chat := agent.chat()).run(TASK)
    await (chat := reopened(chat)).resume({"p": True})
    with pytest.raises(ModelError):
        await (chat := reopened(chat)).run([PHOTO])
    await reopened(chat).run("Sure?")
    assert [files_in(request) for request in model.requests] == [FILES] * 2 + [[*FILES, FILES[0]]] * 2


async def test_a_joiner_of_untrusted_text_gets_them_too():
    read = tool(lambda: "Words of a stranger, to be kept from a planner.", name="read", untrusted=True)
    model = ScriptedModel(["<plan>t = read(); join(t)</plan>", "Alike."])
    await Agent(model, [read]).run(TASK)
    assert files_in(model.requests[1]) == FILES


async def test_a_plan_for_one_image_is_not_reused_for_another(shop):
    model = ScriptedModel(["answer(add(1))", "answer(add(2))"])
    agent = Agent(model, shop.tools, strategy=Compiler(cache=PlanCache()))
    assert [(await agent.run(["Count.", Image(data)])).output for data in (b"a", b"b")] == ["2", "3"]


async def test_a_task_keeps_its_files_when_its_conversation_is_compacted():
    read = tool(lambda page: f"{page} " * 3000, name="read", effect="read")
    model = ScriptedModel([*(f"<plan>join(read({n}))</plan>" for n in range(5)), "Alike."])
    model.context_tokens = 4000
    await Agent(model, [read]).run(TASK)
    assert len(str(model.requests[-1].messages[1:])) < 20_000
    assert [files_in(request) for request in model.requests] == [FILES] * 6
