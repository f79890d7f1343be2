"""A paused run meets tools and data that have changed since. Models are scripted."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pytest
from pydantic import create_model

from planstream import Agent, JournalError, Recipe, run_plan, tool
from planstream.testing import ScriptedModel

PLAN = "item = items()[0]\nreserve(item)\nconfirm()\nif item.dollars > 1:\n    ship(item)\nanswer('ok')"


def record(kind, **optional):
    if kind == "pydantic":
        return create_model("Item", dollars=(int, ...), **{k: (type(v), v) for k, v in optional.items()})
    if kind == "dataclass":
        return dataclasses.make_dataclass(
            "Item", [("dollars", int), *((k, type(v), v) for k, v in optional.items())]
        )

    class Item(NamedTuple):
        dollars: int

    before = Item

    class Item(NamedTuple):
        dollars: int
        gift: bool = False

    return Item if optional else before


def deploy(made, item, **replaced):
    def items() -> list[item]:
        return [item(dollars=5)]

    def reserve(what: item) -> None:
        made.append("reserve")

    def confirm() -> None:
        made.append("confirm")

    def ship(what: item) -> None:
        made.append("ship")

    def unused(n: int) -> int:
        return n

    tools = {
        "items": tool(items, effect="read"),
        "reserve": tool(reserve, effect="write"),
        "confirm": tool(confirm, effect="write", approval=True),
        "ship": tool(ship, effect="write"),
        "unused": tool(unused),
    }
    return [each.with_options(name=name) for name, each in (tools | replaced).items() if each]


async def go(way, tools, db, decisions=None):
    options = {"run_id": "r", "decisions": decisions}
    if way == "agent":
        return await Agent(ScriptedModel([PLAN]), tools, store=db).run("task", **options)
    if way == "nested":
        tools = [Agent(ScriptedModel([PLAN]), tools).as_tool("inner")]
    elif way == "recipe":
        tools = [Recipe("def inner(task: str):\n    " + PLAN.replace("\n", "\n    ")).as_tool(tools)]
    return await run_plan(PLAN if way == "plan" else "answer(inner('x'))", tools, store=db, **options)


@pytest.mark.parametrize("way", ["plan", "agent", "nested", "recipe"])
@pytest.mark.parametrize("kind", ["pydantic", "dataclass", "tuple"])
async def test_a_run_goes_on_after_changes_that_do_not_matter(tmp_path, way, kind):
    made, db = [], tmp_path / "db"
    (request,) = (await go(way, deploy(made, record(kind)), db)).pending

    def confirm(note: str = "") -> None:
        made.append("confirm")

    changed = {
        "unused": None,
        "new": tool(moved),
        "confirm": tool(confirm, effect="write", approval=True),
    }
    result = await go(way, deploy(made, record(kind, gift=False), **changed), db, {request.node: True})
    assert (result.output, made) == ("ok", ["reserve", "confirm", "ship"])


def moved(fast: bool = False, what: Any = None) -> None: ...
def demanding(what: Any, address: str) -> None: ...


@pytest.mark.parametrize("way", ["plan", "agent", "nested"])
@pytest.mark.parametrize(
    ("item", "changed", "named"),
    [
        (create_model("Item", cents=(int, ...)), {}, r"items has changed \(result\[\].dollars is gone"),
        (create_model("Item", dollars=(str, ...)), {}, "arguments.what.dollars was integer"),
        (None, {"ship": None}, "ship is gone"),
        (None, {"ship": tool(demanding, effect="write")}, "arguments.address is new and required"),
        (None, {"confirm": tool(moved, effect="write")}, "its `approval` was True"),
    ],
)
async def test_a_change_that_matters_is_named_and_the_advice_repeats_no_write(
    tmp_path, way, item, changed, named
):
    made, db, before = [], tmp_path / "db", record("pydantic")
    (request,) = (await go(way, deploy(made, before), db)).pending
    with pytest.raises(JournalError, match=named) as refusal:
        await go(way, deploy(made, item or before, **changed), db, {request.node: True})
    assert ("new run_id" in str(refusal.value), "reserve#1" in str(refusal.value), made) == (
        False,
        True,
        ["reserve"],
    )
    assert (await go(way, deploy(made, before), db, {request.node: True})).output == "ok"
    assert made == ["reserve", "confirm", "ship"]


async def test_an_optional_parameter_before_the_others_matters(tmp_path):
    def before(what: Any = None) -> None: ...

    options = {"name": "send", "effect": "write", "approval": True}
    await run_plan("send(1)", [tool(before, **options)], store=tmp_path / "db", run_id="r")
    with pytest.raises(JournalError, match=r"parameters have moved.*new run_id"):
        await run_plan("send(1)", [tool(moved, **options)], store=tmp_path / "db", run_id="r")


class Handle:
    """A result that the journal cannot keep, so its read is made again."""

    def __init__(self, cells):
        self._cells = np.array(cells)

    def __array__(self, *args, **kwargs):
        return self._cells


@pytest.mark.filterwarnings("ignore:the journal cannot keep")
class TestAReadThatIsMadeAgain:
    def tools(self, made, cells):
        def pay(what: Any) -> None:
            made.append(int(np.sum(what)))

        return [
            tool(lambda: Handle(cells), name="read", effect="read"),
            tool(lambda: {"first": cells[1000] == 1, "all": Handle(cells)}, name="state", effect="read"),
            tool(pay, effect="write", approval=True),
            tool(lambda kind: made.append(kind), name="grant", effect="write"),
        ]

    async def test_a_yes_never_pays_what_nobody_saw(self, tmp_path):
        made, cells = [], [1] * 2000
        options = {"store": tmp_path / "db", "run_id": "r"}
        (first,) = (await run_plan("pay(read())", self.tools(made, cells), **options)).pending
        cells[1000] = 99_999
        with pytest.raises(JournalError, match="not going as it did"):
            await run_plan("pay(read())", self.tools(made, cells), decisions={first.node: True}, **options)
        assert made == []

    async def test_both_arms_of_an_if_are_never_taken(self, tmp_path):
        made, cells = [], [1] * 2000
        plan = "if state()['first']:\n    grant('welcome')\nelse:\n    grant('loyalty')\npay(1)"
        options = {"store": tmp_path / "db", "run_id": "r"}
        (request,) = (await run_plan(plan, self.tools(made, cells), **options)).pending
        with pytest.raises(JournalError, match="not going as it did"):
            await run_plan(plan, self.tools(made, [0] * 2000), decisions={request.node: True}, **options)
        await run_plan(plan, self.tools(made, cells), decisions={request.node: True}, **options)
        assert made == ["welcome", 1]
