import json
from pathlib import Path

import pytest

from planstream import Agent, PlanstreamError, RunFailed, Store, run_plan, tool
from planstream.report.timeline import timeline
from planstream.resume.stored_trace import stored_trace
from planstream.testing import ScriptedModel
from planstream.traces import files
from planstream.traces.redaction import redacted
from tests.conftest import on_asyncio
from tests.traces import runs

SAMPLE = Path(__file__).with_name("format-1.json")


@pytest.fixture(scope="module")
def result():
    return on_asyncio(lambda: runs.agent(raw=True).run("Write to zoe@example.com", run_id="sample"))


def saved(result, path, **options):
    result.save(path, **options)
    return files.load(path)


@pytest.mark.parametrize("name", ["run.json", "run.html"])
def test_a_trace_holds_values_on_both_sides_of_each_contract(result, tmp_path, name):
    trace = saved(result, tmp_path / name)
    who, added = trace["nodes"]["who"], trace["nodes"]["sums[0]"]
    assert (who["raw"]["card"], list(who["value"]), who["narrowed"]) == (
        "4111-1111",
        ["name", "email"],
        {"name": "Zoë"},
    )
    assert (repr(added["args"]), repr(added["checked_args"])) == ("{'n': 1}", "{'n': 1.0}")
    assert (trace["version"], trace["output"], trace["nodes"]["note"]["value"]) == (
        3,
        "Zoë has 5.0",
        runs.HOSTILE,
    )
    assert trace["critical_path"] == ["planner#1", "who", "note", "save#1"]
    assert trace["serial_seconds"] == pytest.approx(10.5 + result.nodes["planner#1"].ended)


def test_what_a_contract_drops_is_kept_only_on_request(tmp_path):
    on_asyncio(lambda: runs.agent().run("Go")).save(tmp_path / "run.json")
    assert "4111" not in (tmp_path / "run.json").read_text()


def test_the_sample_has_the_fields_of_today_and_still_opens(result, tmp_path):
    sample, today = files.load(SAMPLE), saved(result, tmp_path / "run.json")
    assert (sample.keys() <= today.keys(), sample["nodes"]["who"].keys() <= today["nodes"]["who"].keys()) == (
        True,
        True,
    )
    assert "* note read_note" in timeline(sample)


@pytest.mark.parametrize(
    ("redact", "gone", "kept"),
    [
        (False, ["sk-of-a-tool"], ["zoe@", "4111"]),
        (["Email"], ["zoe@"], ["4111"]),
        (True, ["zoe@", "4111", "Zo", "Check it"], []),
    ],
)
@pytest.mark.parametrize("name", ["run.json", "run.html"])
def test_redaction(result, tmp_path, name, redact, gone, kept):
    trace = saved(result, tmp_path / name, redact=redact)
    assert [word for word in (*gone, *kept) if word in json.dumps(trace)] == kept
    assert list(trace["nodes"]) == list(result.nodes)


async def test_a_key_of_the_environment_never_reaches_a_trace(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    result = await run_plan("answer(leak())", [tool(lambda: "url?key=sk-secret", name="leak")])
    assert (saved(result, tmp_path / "run.json")["output"], "sk-secret" in result._repr_html_()) == (
        "url?key=[redacted]",
        False,
    )


async def test_odd_values_give_strict_json_and_a_failed_run_has_a_trace(tmp_path):
    odd = tool(lambda: [float("nan"), b"\xff", {1: {2}}, 10**5000, "\ud800", object()], name="odd")
    with pytest.raises(RunFailed) as caught:
        await run_plan("x = odd()\nanswer(1 / (len(x) - 6))", [odd])
    for name in ("run.json", "run.html"):
        assert "ZeroDivisionError" in saved(caught.value.result, tmp_path / name)["error"]
    json.loads((tmp_path / "run.json").read_text(), parse_constant=pytest.fail)


def test_a_wrong_path_is_named_and_leaves_nothing(result, tmp_path):
    with pytest.raises(ValueError, match=r"\.html or \.json"):
        result.save(tmp_path / "run.txt")
    with pytest.raises(FileNotFoundError, match=r"missing.run\.html"):
        result.save(tmp_path / "missing" / "run.html")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda text: text[:500], "not a whole trace"),
        (lambda text: text.replace('"started": ', '"started": NaN, "was": '), "finite number"),
        (lambda text: "[]", "not a whole trace"),
        (lambda text: text.replace('"version": 1', '"version": 4'), "Upgrade"),
        (lambda text: text.replace('"kind": "tool"', '"kind": 3'), "damaged trace, at nodes.who.kind"),
    ],
)
def test_a_file_that_is_no_trace_says_so(tmp_path, change, says):
    (tmp_path / "run.json").write_text(change(SAMPLE.read_text()))
    with pytest.raises(ValueError, match=says):
        files.load(tmp_path / "run.json")


SECRET = "hunter2-" * 6


@pytest.mark.parametrize(
    "plan",
    [
        f"use(password={SECRET!r})",
        f"use(form={{'card': {SECRET!r}, 'notes': 'x' * 900, 'n': 4111111111111111111}})",
        f"use(password={SECRET!r})\nuse(count={SECRET!r} + '')",
        f"""use(form='{{"github_token": "{SECRET}"}}')""",
    ],
    ids=["in the plan", "in a long value", "cut short in an error", "in unparsed JSON"],
)
async def test_a_secret_is_hidden_in_a_stored_run_and_in_a_page_that_is_saved_again(tmp_path, plan):
    def use(password: str = "", form: object = None, count: int = 0) -> None: ...

    try:
        result = await run_plan(plan, [use], store=tmp_path / "db", run_id="r")
    except PlanstreamError as error:
        result = error.result
    for trace in (
        stored_trace("r", Store(tmp_path / "db").entries("r")),
        saved(result, tmp_path / "run.html"),
    ):
        assert "hunter2" not in json.dumps(redacted(trace, ["card"]))


@pytest.mark.filterwarnings("ignore::planstream.resume.outcomes.UnstorableWarning")
async def test_a_value_that_cannot_describe_itself_breaks_nothing(tmp_path):
    class Detached:
        def __repr__(self):
            raise RuntimeError("the session has closed")

    result = await run_plan(
        "x = same(make())",
        [tool(lambda: Detached(), name="make"), tool(lambda v: v, name="same")],
        store=tmp_path / "db",
    )
    assert saved(result, tmp_path / "run.json")["nodes"]["x"]["value"] == "<Detached>"


async def test_messages_are_kept_once_and_redacted_like_the_rest(tmp_path):
    person = {"secretary": "Office", "has_password": True, "password": "hunter22", "email": "a@example.com"}
    model = ScriptedModel(["<plan>join(who())</plan>", "Write to a@example.com."])
    result = await Agent(model, [tool(lambda: person, name="who")]).run("Who?")
    result.save(path := tmp_path / "run.json", redact=["email"])
    trace = json.loads(text := path.read_text())
    assert [trace["nodes"][name]["sent"] for name in ("planner#1", "joiner#1")] == [[0, 1], [0, 1, 2, 3]]
    assert ("hunter22" in text, "a@example.com" in text) == (False, False)
    assert list(trace["nodes"]["who#1"]["value"].values())[:2] == ["Office", True]
    result.save(path, redact=True)
    assert [word for word in ("Office", "Who?", "join(", "Write to") if word in path.read_text()] == []


async def test_a_key_that_only_an_earlier_message_of_a_chat_holds_is_hidden(tmp_path):
    model = ScriptedModel(["<plan>join(who())</plan>", "Found.", "Bye."])
    chat = Agent(model, [tool(lambda: {"api_key": "hunter22"}, name="who")]).chat()
    await chat.run("Who?")
    (await chat.run("Thanks")).save(path := tmp_path / "run.json")
    assert ("api_key" in path.read_text(), "hunter22" in path.read_text()) == (True, False)


def test_the_sample_of_format_2_opens():
    trace = files.load(SAMPLE.with_name("format-2.json"))
    assert trace["messages"][trace["nodes"]["joiner#1"]["sent"][-1]]["text"].startswith("Results:")
