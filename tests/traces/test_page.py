"""In real Chromium."""

import asyncio
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from planstream import Agent, Limits, run_plan
from planstream.cli import main
from planstream.strategies import beam_search
from planstream.testing import ScriptedModel
from planstream.traces import files
from tests.conftest import on_asyncio
from tests.traces import runs, stories

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


async def _searching(scope, task):
    rules = {"propose": lambda n: [n + 1, n + 5, n * 3], "evaluate": lambda n: -abs(16 - n)}
    found = await beam_search(0, **rules, is_goal=lambda n: n == 16, width=2, scope=scope)
    return found.state


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    result = on_asyncio(lambda: runs.agent(raw=True).run(runs.HOSTILE))
    result.save(folder / "run.html")
    (folder / "notebook.html").write_text(result._repr_html_(), "utf-8")
    plan = "xs = [add(n) for n in range(9_999)]\ntotal = add(sum(xs) * 2)"
    on_asyncio(lambda: run_plan(plan, [runs.add], limits=Limits(concurrency=2_000))).save(
        folder / "large.html"
    )
    on_asyncio(lambda: Agent(ScriptedModel([]), strategy=_searching).run("Reach 16")).save(
        folder / "search.html"
    )
    on_asyncio(runs.repaired_chat).save(folder / "chat.html")
    files.save(files.load(Path(__file__).with_name("format-1.json")), folder / "old.html")
    files.save(files.load(Path(__file__).with_name("format-2.json")), folder / "format-2.html")
    for story in (stories.by_callback, stories.odd_values, stories.failure_inside):
        on_asyncio(story).save(folder / f"{story.__name__}.html")
    on_asyncio(lambda: stories.desk(None))["drafted"].save(folder / "drafted.html")
    results = asyncio.run(stories.desk(folder / "db"))
    results["resumed"].save(folder / "resumed.html")
    for name, source in {"shown-run": results["resumed"].run_id, "shown-chat": "chat:ann"}.items():
        main(["show", source, "--store", str(folder / "db"), "--trace", str(folder / f"{name}.html")])
    return folder


@pytest.fixture(scope="module")
def browser(pages):
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def opened(browser, pages):
    page, problems = browser.new_page(), []
    page.on("pageerror", problems.append)
    page.on("console", problems.append)
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))
    yield lambda name: page.goto((pages / name).as_uri()) and page
    page.close()
    assert problems == []


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_what_a_tool_returns_stays_text(opened):
    page = opened("run.html")
    page.get_by_role("treeitem").filter(has_text="read_note").click()
    shown = runs.HOSTILE.replace("\x1b", "\\u001b").replace("\u202e", "\\u202e")
    expect(page.locator("#details pre").last).to_have_text(shown)
    assert (page.locator("img").count(), page.title()) == (0, shown)


def test_it_shows_time_saved_waits_and_contracts(opened):
    page = opened("run.html")
    expect(page.locator("#figures")).to_contain_text("as fast")
    assert page.locator(".row.critical").count() == 4
    page.get_by_role("treeitem").filter(has_text="save#1").click()
    expect(page.locator("#details")).to_contain_text(
        "for the rest of the plan, or earlier steps, because it is a write"
    )
    page.get_by_role("treeitem").filter(has_text="customer(7)").click()
    before, after = (
        page.locator(f"h3:text('Result, {side}') + pre").inner_text() for side in ("before", "after")
    )
    expect(page.locator("del").first).to_have_text("card, api_key")
    assert ("4111" in before, "4111" in after) == (True, False)


def test_the_keyboard_folds_a_nested_agent_filters_and_follows_edges(opened):
    page = opened("run.html")
    rows, title = page.get_by_role("treeitem"), page.locator("#details h2")
    all_rows = rows.count()
    page.get_by_role("treeitem").filter(has_text="helper(").click()
    press(page, "ArrowDown")
    expect(title).to_have_text("checked/planner#1")
    press(page, "ArrowLeft", "ArrowLeft")
    expect(rows).to_have_count(all_rows - 3)
    press(page, "/", *"who", "Enter", "ArrowDown")
    expect(rows).to_have_count(1)
    page.locator("#filter").fill("")
    page.get_by_role("tab", name="Graph").press("Enter")
    press(page, "ArrowRight")
    expect(title).to_have_text("note")


def test_it_follows_the_system_between_light_and_dark_and_can_be_switched(opened):
    page = opened("run.html")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 28)")
    page.get_by_role("button", name="Light / dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


@pytest.mark.parametrize("view", "12")
def test_of_ten_thousand_nodes_only_those_in_view_are_drawn(opened, view):
    page = opened("large.html")
    press(page, view, "Home", "End")
    expect(page.locator("#details h2")).to_have_text("total")
    expect(page.locator("#chosen")).to_be_in_viewport()
    assert page.locator("*").count() < 1_500


def test_a_search_tree_opens_along_what_was_kept(opened):
    page = opened("search.html")
    press(page, "3", "Home")
    expect(page.get_by_role("treeitem").first).to_contain_text("Search 1, solved")
    expect(page.locator("h3:text('Best found') + pre")).to_have_text("16")


def test_a_result_shows_itself_in_a_frame_as_a_notebook_would(opened):
    expect(opened("notebook.html").frame_locator("iframe").locator("#outcome")).to_have_text("Zoë has 5.0")


def test_the_conversation_says_why_a_turn_was_taken_what_was_sent_and_which_line_made_a_call(opened):
    page = opened("chat.html")
    page.get_by_role("tab", name="Conversation").click()
    wrong, repair, last = (page.locator(f"[data-name='{n}']") for n in ("planner#1", "planner#2", "joiner#1"))
    expect(wrong.locator(".reply")).to_contain_text("who.nme")
    expect(repair.locator(".why")).to_contain_text("no field 'nme'")
    expect(last.locator(".why")).to_contain_text("ended with join")
    expect(last.locator("pre").last).to_contain_text("Results:")
    repair.locator(".line").filter(has_text="add(n)").get_by_role("button", name="sums[1]").click()
    expect(page.locator("h3:text('Written on line 2') + pre")).to_contain_text("sums = [add(n)")
    page.get_by_role("tab", name="Chat").click()
    expect(page.locator("h3:text-matches('User|Assistant') + pre")).to_have_count(4)


@pytest.mark.parametrize("view", "12")
def test_a_filter_after_a_scroll_shows_what_matches(opened, view):
    page = opened("large.html")
    press(page, view, "Home", "End")
    page.locator("#filter").fill("xs[12]")
    expect(page.locator(".box, .row").first).to_be_in_viewport()


def test_a_long_list_is_in_order_and_opens_and_the_details_begin_at_their_top(opened):
    page = opened("large.html")
    press(page, "Home", "End")
    used = page.locator("h3:text-is('Used') + div button")
    expect(used.nth(2)).to_have_text("xs[2]")
    used.last.click()
    used.nth(900).click()
    expect(page.locator("#details h2")).to_have_text("xs[900]")
    expect(page.locator("#details h2")).to_be_in_viewport()


def test_the_filter_finds_an_error(opened):
    page = opened("run.html")
    page.locator("#filter").fill("ValueError")
    expect(page.get_by_role("treeitem")).to_have_count(1)


def test_no_edge_passes_behind_a_box(opened):
    page = opened("run.html")
    press(page, "2")
    crossings = """() => [...document.querySelectorAll("path")].flatMap((path) => {
        const { left, top } = path.ownerSVGElement.getBoundingClientRect();
        const step = path.getTotalLength() / 41;
        const points = [...Array(40).keys()].map((i) => path.getPointAtLength(step * (i + 1)));
        return points.filter(({ x, y }) => document.elementFromPoint(left + x, top + y)?.matches(".box"));
    }).length"""
    assert page.evaluate(crossings) == 0


def test_a_trace_of_format_1_opens_in_every_view(opened):
    page = opened("old.html")
    press(page, "2", "Home", "3")
    expect(page.locator(".reply").first).to_contain_text("customer(7)")


def test_a_trace_of_format_2_keeps_its_chat_and_one_of_format_1_its_dropped_fields(opened):
    page = opened("format-2.html")
    press(page, "3")
    page.get_by_text("All 4 messages of the chat").click()
    expect(page.locator("article").first.locator("pre")).to_have_count(4)
    opened("old.html").get_by_role("treeitem").filter(has_text="customer(7)").click()
    expect(page.locator("del").first).to_have_text("card, api_key")


def test_each_call_says_who_decided_and_why(opened):
    page = opened("by_callback.html")
    verdicts = ["approved", "denied: </script><img", "edited from 80 to 50"]
    expect(page.locator(".row .tag")).to_contain_text(verdicts)
    page.get_by_role("treeitem").filter(has_text="edited").click()
    expect(page.locator("#details")).to_contain_text(
        "approve callback, asked because its tool needs approval"
    )
    press(page, "3")
    expect(page.locator("article .decided")).to_contain_text(verdicts)
    assert page.locator("img").count() == 0


def test_a_draft_shows_what_began_before_it_was_sent_its_offer_and_its_silence(opened):
    page = opened("drafted.html")
    expect(page.locator("#figures")).to_contain_text("Silence1.25 s")
    expect(page.locator("h3:text('Draft') + pre")).to_have_text(
        "Begun before the message was sent: planner#1, n"
    )
    expect(page.locator("h3:text('Offer made') + pre")).to_contain_text('refund("W7", 80)')
    expect(page.locator(".key.sent")).to_be_visible()


@pytest.mark.parametrize("name", ["resumed", "shown-run", "shown-chat"])
def test_a_chat_shows_every_message_with_its_plans_and_decisions(opened, name):
    page = opened(f"{name}.html")
    page.get_by_role("tab", name="Chat").click()
    turns = ["first = add(0)", "n = add(1)", "edited from 80 to 50"]
    turns += (
        []
        if name == "resumed"
        else ["Offer dropped", "UserSign itPlan<plan> handoff('billing')", "given its result"]
    )
    expect(page.locator("article")).to_contain_text(turns)
    expect(page.locator("article").nth(2)).to_contain_text("Offer run")
    page.locator("#filter").fill("from 80")
    expect(page.locator("#count")).to_have_text(f"1 of {len(turns)}")


def test_an_alias_is_not_dropped_and_a_field_after_a_large_value_is(opened):
    page = opened("odd_values.html")
    page.get_by_role("treeitem").filter(has_text="fetch").click()
    expect(page.locator("del")).to_have_text("card")


@pytest.mark.parametrize("view", "12")
def test_a_long_name_keeps_its_index(opened, view):
    page = opened("odd_values.html")
    press(page, view)
    is_in_sight = """(label) => {
        const range = new Range(), texts = document.createTreeWalker(label, NodeFilter.SHOW_TEXT);
        while (!texts.nextNode().data.includes("[11]"));
        const at = texts.currentNode.data.indexOf("[11]");
        range.setStart(texts.currentNode, at), range.setEnd(texts.currentNode, at + 4);
        const inner = label.getBoundingClientRect().left + label.clientLeft + label.clientWidth;
        const edge = inner - parseFloat(getComputedStyle(label).paddingRight);
        return range.getBoundingClientRect().right <= edge + 0.5;
    }"""
    assert page.locator(".label").filter(has_text="[11]").evaluate(is_in_sight)


def test_the_filter_reads_whole_arguments_and_results_and_counts(opened):
    page = opened("odd_values.html")
    for word in ("needle", "haystack"):
        page.locator("#filter").fill(word)
        expect(page.get_by_role("treeitem")).to_contain_text(["echo#1"])
        expect(page.locator("#count")).to_have_text("1 of 14")


def test_the_conversation_keeps_its_place_focus_and_folds(opened):
    page = opened("chat.html")
    page.set_viewport_size({"width": 1000, "height": 450})
    press(page, "3")
    (fold := page.locator("[data-name='joiner#1'] summary").first).click()
    top = page.locator(".talk").evaluate("(talk) => talk.scrollTop")
    press(page, "1", "3")
    page.set_viewport_size({"width": 1000, "height": 440})
    page.evaluate("new Promise(requestAnimationFrame)")
    expect(fold).to_be_focused()
    assert fold.evaluate("(summary) => summary.parentNode.open")
    assert page.locator(".talk").evaluate("(talk) => talk.scrollTop") == top > 0


def test_the_arrow_keys_move_between_the_calls_of_the_conversation(opened):
    page = opened("chat.html")
    press(page, "3", "End", "ArrowUp")
    expect(page.locator("#details h2")).to_have_text("planner#2")
    expect(page.locator("[data-name='planner#2']")).to_be_in_viewport()


def test_a_folded_agent_says_that_a_call_inside_it_failed(opened):
    page = opened("failure_inside.html")
    press(page, "Home", "ArrowLeft")
    expect(page.get_by_role("treeitem")).to_contain_text(["1 failed inside"])
