"""No secret reaches a trace, an AG-UI client, a comparison or a log. Models are scripted."""

import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planstream import Agent, Case, Stop, compare, tool
from planstream.scheduler.secrets import REDACTED, Redactor
from planstream.testing import ScriptedModel
from tests.talk import plan
from tests.test_ag_ui import answer, post, user, words

KEYS = ["HEAD-1234-TAIL", "HEAD\"a'b\\12TAIL", "HEAD'12\n34TAIL", "HEAD é東🙂/TAIL"]
every_key = pytest.mark.parametrize("key", KEYS)


def leaks(text):
    return "HEAD" in str(text) or "TAIL" in str(text)


def account_with(key):
    return tool(lambda: {"name": "Zoe", "ssn": "078-05", "api_key": key}, name="account", effect="read")


def results(events):
    return [event["content"] for event in events if event["type"] == "TOOL_CALL_RESULT"]


@every_key
@pytest.mark.parametrize("outer", [str, repr, json.dumps])
@pytest.mark.parametrize("inner", [str, repr, ascii, json.dumps, quote, lambda text: str(text.encode())])
def test_a_key_is_hidden_however_it_was_printed(key, inner, outer, monkeypatch):
    (learnt := Redactor()).learn({"password": key})
    monkeypatch.setenv("SHOP_TOKEN", key)
    for redactor in (learnt, Redactor()):
        hidden = redactor.hide(outer(inner(f"before {key} after")))
        assert (leaks(hidden), "before" in hidden, "after" in hidden) == (False, True, True)


LONG = "sk-" + "0123456789" * 3


@given(
    st.lists(st.sampled_from(["abab", "ab", "a", "bc", "c", " ", LONG, LONG[:15], "x"])).map("".join),
    st.integers(1, 9),
)
def test_a_text_is_hidden_in_chunks_as_it_is_whole(text, size):
    (redactor := Redactor()).learn({"secrets": ["abab", "ababc", "babc c", LONG]})
    shown, rest = "", ""
    for start in range(0, len(text), size):
        more, rest = redactor.hide_so_far(rest + text[start : start + size])
        shown += more
    assert shown + redactor.hide(rest) == redactor.hide(text)


@every_key
async def test_a_client_gets_no_key_in_calls_or_words_or_a_later_message(key):
    class Spelling:
        async def wrap_model(self, request, call_next):
            text = await (await call_next(request)).text()

            async def letters():
                for letter in text:
                    yield letter

            return letters()

    said, echo = f"It is {key}. H", tool(lambda text: text, name="echo", effect="read")
    model = ScriptedModel([plan("a = account()", "join(a, echo(f'={a.api_key}'))"), said, said])
    chat = Agent(model, [account_with(key), echo], hooks=[Spelling()]).chat()
    for message in (user("Key?"), user("Key?"), user("Again?", "m2")):  # the second was sent before
        events = await post(chat, message)
        assert (words(events), leaks(events)) == (f"It is {REDACTED}. H", False)


@pytest.mark.parametrize("answered", ["account()", "account().api_key"])
async def test_a_built_answer_has_no_key_when_it_is_asked_for_again(answered):
    chat = Agent(ScriptedModel([plan(f"answer({answered})")]), [account_with(KEYS[1])]).chat()
    for _ in range(2):
        events = await post(chat, user("Key?"))
        assert (REDACTED in words(events), leaks(events)) == (True, False)


@pytest.mark.parametrize(
    "lines",
    [
        ["answer(keep(account(), 'name'))"],
        ["a = account()", "b = account()", "answer(keep(a, 'name'))"],
        ["answer([keep(a, 'name') for a in [account()]])"],
        ["answer(keep(inner('Who?'), 'name'))"],
    ],
)
async def test_a_client_gets_nothing_that_keep_dropped(lines):
    account = account_with("none")
    inner = Agent(ScriptedModel([plan("answer(account())")]), [account], output_type=dict).as_tool("inner")
    events = await post(Agent(ScriptedModel([plan(*lines)]), [account, inner]).chat(), user("Who?"))
    assert ("078-05" in str(events), "Zoe" in words(events), bool(results(events))) == (False, True, True)


async def test_a_request_for_approval_hides_a_key_and_an_edit_keeps_it():
    made = []

    @tool(effect="write", approval=True)
    def pay(amount: int, token: str, note: str) -> None:
        made.append((amount, token))

    model = ScriptedModel([plan("k = account().api_key", "pay(5, k, f'with {k}')", "answer(1)"), "Paid."])
    chat = Agent(model, [account_with(KEYS[1]), pay]).chat()
    events = await post(chat, user("Pay"))
    [interrupt] = events[-1]["outcome"]["interrupts"]
    shown = interrupt["metadata"]["args"]
    assert (shown, leaks(events)) == ({"amount": 5, "token": REDACTED, "note": f"with {REDACTED}"}, False)
    refused = await post(chat, resume=answer(interrupt, approved=True, editedArgs=shown))
    assert "leave it out" in refused[-1]["message"]
    edit = {"amount": 2, "token": REDACTED}
    assert not leaks(await post(chat, resume=answer(interrupt, approved=True, editedArgs=edit)))
    assert made == [(2, KEYS[1])]


def failing_agent(key, kind):
    @tool(effect="read")
    def use(text: str) -> str:
        raise kind(f"refused {text!r}")

    model = ScriptedModel(lambda _: plan("answer(use(account().api_key))"))
    return Agent(model, [account_with(key), use])


@every_key
@pytest.mark.parametrize("kind", [Stop, KeyError])
async def test_an_error_takes_no_key_to_the_client_or_the_log(key, kind, caplog):
    events = await post(failing_agent(key, kind).chat(), user("Go"))
    assert "refused" in events[-1]["message"] + caplog.text
    assert not leaks([events, caplog.text])


@every_key
async def test_a_comparison_and_its_traces_have_no_key(key, tmp_path):
    telling = Agent(ScriptedModel([plan("answer(account())")]), [account_with(key)])
    systems = {"tells": telling, "fails": failing_agent(key, KeyError)}
    comparison = await compare([Case("Show it", "Zoe")], systems, out=tmp_path, progress=False)
    assert ("Zoe" in comparison.tries[0].output, "refused" in comparison.tries[1].error) == (True, True)
    assert [path.name for path in tmp_path.rglob("*.*") if leaks(path.read_text("utf-8"))] == []
