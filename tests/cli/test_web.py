"""`planstream chat --web`, in real Chromium. One command serves all the tests, and its model is scripted."""

import http.client
import json
import re
import shutil
import signal
import subprocess
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.cli.test_stored import COMMAND
from tests.traces.test_page import QUIET

HOSTILE = "<img src=x onerror=alert(1)></p><script>alert(1)</script>"
AGENT = f"""
import pathlib
import anyio
from planstream import Agent, Context, Image, tool
from planstream.testing import ScriptedModel

@tool(effect="write", fails_if=False)
async def ship(ctx: Context, gate: str) -> str:
    await ctx.progress("Packing <b>" + gate)
    while not pathlib.Path(gate).exists():
        await anyio.sleep(0.02)
    with open("ledger", "a") as ledger:
        print(gate, file=ledger)
    return {HOSTILE!r}

@tool(effect="read")
async def wait() -> None:
    await anyio.sleep_forever()

@tool(effect="write", approval=True, fails_if=False)
def pay(amount: int) -> int:
    return amount

@tool(effect="write")
def wire(amount: int) -> None:
    raise TimeoutError

@tool(effect="read", external=True)
def ask_user(question: str) -> str: ...

@tool(effect="read")
def draw() -> Image:
    return Image(b'<svg xmlns="http://www.w3.org/2000/svg" width="33" height="9"/>', "image/svg+xml")

REPLIES = {{
    "Draw": "<plan>answer(f'See {{draw()}}')</plan>",
    "Ship": "One moment. <plan>answer(ship('first'))</plan>",
    "Last": "<plan>answer(ship('last'))</plan>",
    "Wait": "<plan>join(wait())</plan>",
    "Pay": "<plan>join(pay(5))</plan>",
    "Ask": "<plan>answer('Size ' + ask_user('Which size?'))</plan>",
    "Wire": "<plan>wire(9); answer('Wired.')</plan>",
    "Offer": "Shall I?<on_yes>answer('Accepted.')</on_yes>",
}}
count = iter(range(1, 1000))

def reply(request):
    last = request.messages[-1]["content"]
    return REPLIES.get(last.split()[-1]) or f"Reply {{next(count)}}."

agent = Agent(ScriptedModel(reply), [ship, wait, pay, wire, ask_user, draw], name="shop")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("web")


@pytest.fixture(scope="module")
def server(folder):
    (folder / "shop.py").write_text(AGENT)
    command = [*COMMAND, "chat", "--web", "--agent", "shop.py"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        process.address = process.stdout.readline().strip()
        yield process
        process.terminate()


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(server, browser):
    page, problems = browser.new_page(), []
    for kind in ("pageerror", "console", "dialog"):
        page.on(kind, lambda problem: problems.append(str(problem)))
    page.on("request", lambda request: request.url.startswith(server.address) or problems.append(request.url))
    page.goto(server.address)
    expect(page.get_by_role("status")).to_have_text(re.compile("Ready|Stopped"))
    yield page
    page.close()
    assert problems == []


def say(page, text, then="Ready"):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text(then)


def press(page, name, then="Ready"):
    page.get_by_role("button", name=name, exact=True).last.press("Enter")
    expect(page.get_by_role("status")).to_have_text(then)


def test_a_reload_attaches_to_a_running_message_and_all_text_stays_text(page, folder):
    say(page, f"{HOSTILE} Ship", "Working")
    for _ in range(2):
        expect(page.locator(".call.running")).to_contain_text("Packing <b>first")
        expect(page.locator(".words").last).to_have_text("One moment.")
        page.reload()
    (folder / "first").touch()
    expect(page.locator(".words").last).to_have_text(HOSTILE)
    expect(page.locator(".call.done pre").last).to_have_text(f"→ {HOSTILE}")
    assert (page.locator("main img, main script").count(), (folder / "ledger").read_text()) == (0, "first\n")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Trace").last.click()
    expect(opened.value.get_by_role("treeitem").filter(has_text="ship")).to_be_visible()


def test_a_file_is_shown_and_is_still_there_after_a_reload(page):
    say(page, "Draw")
    for _ in range(2):
        expect(page.locator(".file img")).to_have_js_property("naturalWidth", 33)
        expect(page.locator(".file a")).to_have_attribute("download", re.compile(r"file_\w+\.svg"))
        page.reload()


def test_stop_edit_and_regenerate_by_keyboard(page):
    say(page, "Wait", "Working")
    expect(page.locator(".call.running")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("status")).to_have_text("Stopped")
    page.keyboard.press("ArrowUp")
    page.get_by_label("Edited message").fill("Hello")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Ready")
    first = page.locator(".words").last.inner_text()
    press(page, "Regenerate")
    shown = page.get_by_role("log").inner_text()
    assert ("Hello" in shown, "Reply" in shown, first in shown, "Wait" in shown) == (True, True, False, False)
    page.reload()
    expect(page.get_by_role("log")).to_have_text(shown, use_inner_text=True)


def test_an_approval_is_edited_and_an_external_call_and_an_offer_are_answered(page):
    say(page, "Pay", "Waiting for you")
    page.reload()
    page.get_by_label("Arguments").fill("[2]")
    press(page, "Approve", "Waiting for you")
    expect(page.get_by_role("alert")).to_contain_text("JSON object")
    page.get_by_label("Arguments").fill('{"amount": 9007199254740993}')
    press(page, "Approve")
    expect(page.locator(".call pre").last).to_have_text("→ 9007199254740993")
    say(page, "Ask", "Waiting for you")
    page.get_by_label("Its result").fill("M")
    press(page, "Send result")
    expect(page.locator(".words").last).to_have_text("Size M")
    say(page, "Offer")
    press(page, "Yes, do it")
    expect(page.locator(".words").last).to_have_text("Accepted.")
    expect(page.locator(".offer")).to_have_count(0)


def test_a_call_in_doubt_is_settled(page):
    say(page, "Wire")
    expect(page.locator(".call.failed")).to_contain_text("wire")
    say(page, "Wire", "Waiting for you")
    page.get_by_label("Its result").fill("=null")
    press(page, "It did")
    expect(page.locator(".words").last).to_have_text("Wired.")


def fetch(server, method, path, body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(server.address).netloc)
    sent = {"Content-Type": "application/json"} | {name.replace("_", "-"): v for name, v in headers.items()}
    connection.request(method, path, body, sent)
    return connection


@pytest.mark.parametrize(
    ("method", "path", "headers", "status"),
    [
        ("GET", "/", {}, 200),
        ("GET", "/", {"Host": "other.example"}, 403),
        ("POST", "/agent", {"Host": "127.0.0.1:1"}, 403),
        ("POST", "/agent", {"Origin": "http://other.example"}, 403),
        ("POST", "/agent", {"Origin": "null"}, 403),
        ("GET", "/trace", {"Sec_Fetch_Site": "same-site"}, 403),
        ("POST", "/agent", {"Content_Type": "text/plain"}, 415),
        ("POST", "/agent", {}, 422),
        ("GET", "/trace?of=another:x", {}, 404),
        ("GET", "/../web.py", {}, 404),
    ],
)
def test_it_answers_only_its_own_page(server, method, path, headers, status):
    with closing(fetch(server, method, path, **headers)) as connection:
        response = connection.getresponse()
        assert (response.status, "default-src 'none'" in response.headers["Content-Security-Policy"]) == (
            status,
            True,
        )


def test_a_write_that_has_started_finishes_when_the_server_is_stopped(server, folder):
    asked = {"threadId": "t", "runId": "1", "messages": [{"id": "last", "role": "user", "content": "Last"}]}
    with closing(fetch(server, "POST", "/agent", json.dumps(asked))) as connection:
        assert any(b"Packing" in line for line in connection.getresponse())
    server.send_signal(signal.SIGTERM)
    with pytest.raises(subprocess.TimeoutExpired):
        server.wait(1)
    (folder / "last").touch()
    assert (server.wait(), (folder / "ledger").read_text().split()[-1]) == (143, "last")
