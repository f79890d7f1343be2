import contextvars
import dataclasses
import datetime
import enum
import functools
import threading
import typing
from collections.abc import Iterator
from decimal import Decimal

import pytest
from pydantic import BaseModel, ConfigDict, Field, field_validator

from planstream import Context, ContractError, Limits, PlanError, RunFailed, Tool, run_plan, tool


class User(BaseModel):
    name: str


class Account(User):
    password: str


class Team(BaseModel):
    members: list[User]


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str


@dataclasses.dataclass(frozen=True)
class Point:
    x: int


@dataclasses.dataclass(frozen=True)
class Secret(Point):
    key: str


T = typing.TypeVar("T")


@dataclasses.dataclass
class Box(typing.Generic[T]):
    items: list[T]


class Pair(typing.NamedTuple):
    user: User


class Row(typing.TypedDict):
    id: int
    note: typing.NotRequired[str]


class Colour(enum.Enum):
    RED = "red"


def returning(annotation, value):
    async def give():
        return value

    give.__annotations__["return"] = annotation
    return give


def test_the_schema_comes_from_the_signature_and_the_docstring():
    @tool
    def find(ctx: Context, query: str, limit: int = 5, page: int = Field(1, gt=0)) -> list[str]:
        """Search the shop.

        Args:
            query: What to look for.
        """
        return [query] * limit

    assert (find.name, find.description) == ("find", "Search the shop.")
    assert find.parameters["required"] == ["query"]
    assert find.parameters["properties"] == {
        "query": {"type": "string", "description": "What to look for."},
        "limit": {"type": "integer", "default": 5},
        "page": {"type": "integer", "exclusiveMinimum": 0, "default": 1},
    }
    assert find(Context(None), "a", 2) == ["a", "a"]


async def test_arguments_are_converted_and_a_bad_one_never_reaches_the_tool():
    seen = []

    def book(day: datetime.date, who: User, /, seats: int = Field(2)):
        seen.append((day, who, seats))

    await run_plan("book('2030-01-02', {'name': 'Al'})", [book])
    with pytest.raises(RunFailed, match=r"who\.name: input should be a valid string") as failure:
        await run_plan("book('2030-01-02', who)", [book], inputs={"who": {"name": 3}})
    assert isinstance(failure.value.__cause__, ContractError)
    assert seen == [(datetime.date(2030, 1, 2), User(name="Al"), 2)]


@pytest.mark.parametrize(
    ("annotation", "given", "passed_on"),
    [
        (User, {"name": "a", "password": "p"}, User(name="a")),
        (User | None, Account(name="a", password="p"), User(name="a")),
        (User | Account, Account(name="a", password="p"), Account(name="a", password="p")),
        (Team, Team(members=[Account(name="a", password="p")]), Team(members=[User(name="a")])),
        (dict[str, User], {"k": Account(name="a", password="p")}, {"k": User(name="a")}),
        (Loose, Loose(name="a", password="p"), Loose(name="a")),
        (typing.Sequence[User] | str, [Account(name="a", password="p")], [User(name="a")]),
        (list[str] | list[User], [Account(name="a", password="p")], [User(name="a")]),
        (Box[User], Box([Account(name="a", password="p")]), Box([User(name="a")])),
        (Pair, Pair(Account(name="a", password="p")), Pair(User(name="a"))),
        (typing.NewType("Owner", User), Account(name="a", password="p"), User(name="a")),
        (Point, Secret(1, "k"), Point(1)),
        (list[Row], [{"id": "1", "key": "k"}], [{"id": 1}]),
        (Iterator[int], iter([1, 2]), [1, 2]),
    ],
)
async def test_fields_outside_the_return_type_are_dropped(annotation, given, passed_on):
    result = await run_plan("x = give()\nanswer(x)", [returning(annotation, given)])
    assert result.output == result.nodes["x"].value == passed_on
    assert repr(result.output) == repr(passed_on)


@pytest.mark.parametrize(
    ("annotation", "value", "expression", "expected"),
    [
        (User, User(name="a"), "x.name + x['name'] + x.get('name')", "aaa"),
        (Point, Point(2), "x.x + x['x']", 4),
        (Row, {"id": 2}, "[x.id, x.get('note')]", [2, None]),
        (dict, {"items": 1}, "[x.items, list(x.items())]", [1, [("items", 1)]]),
        (
            datetime.date,
            datetime.date(2030, 1, 2),
            "[x.year, x.isoformat(), f'{x:%d}']",
            [2030, "2030-01-02", "02"],
        ),
        (Decimal, Decimal("1.10"), "x * 3", Decimal("3.30")),
        (Colour, Colour.RED, "[x.name, x.value]", ["RED", "red"]),
        (bytes, b"\xff\x00", "[len(x), x.hex()]", [2, "ff00"]),
        (None, None, "x is None", True),
    ],
)
async def test_results_of_every_usual_kind_can_be_used(annotation, value, expression, expected):
    assert (
        await run_plan(f"x = give()\nanswer({expression})", [returning(annotation, value)])
    ).output == expected


async def test_a_result_that_breaks_its_contract_goes_no_further_even_in_the_error():
    with pytest.raises(RunFailed, match=r"result\[0\]: input should be a valid integer") as failure:
        await run_plan("x = give()", [returning(list[int], ["hunter2"])])
    assert "hunter2" not in str(failure.value)
    assert failure.value.result.nodes["x"].value is None


async def test_a_converting_validator_runs_once():
    class Price(BaseModel):
        euros: float

        @field_validator("euros")
        @classmethod
        def from_cents(cls, cents):
            return cents / 100

    assert (await run_plan("answer(give().euros)", [returning(Price, Price(euros=500))])).output == 5


async def test_one_call_cannot_change_the_value_that_another_sees():
    async def spoil(team: Team, rows):
        team.members[0].name = "spoilt"
        rows[0].clear()

    plan = "t = give()\nrows = [[1]]\nspoil(t, rows)\nanswer([t.members[0].name, rows])"
    result = await run_plan(plan, [returning(Team, Team(members=[User(name="a")])), spoil])
    assert result.output == ["a", [[1]]]


async def test_a_result_is_kept_once_and_not_copied():
    rows = [{"id": 1}]
    result = await run_plan("x = give()\nanswer(x)", [tool(returning(typing.Any, rows), effect="read")])
    assert result.output is result.nodes["x"].value is rows


async def test_sixty_four_blocking_calls_overlap():
    together = threading.Barrier(64)

    @tool(effect="read")
    def block(n: int) -> int:
        return together.wait(timeout=60)

    assert sorted((await run_plan("answer([block(n) for n in range(64)])", [block])).output) == list(
        range(64)
    )


async def test_context_variables_carry_over_but_never_from_call_to_call():
    user = contextvars.ContextVar("user")

    async def on_loop(n):
        before = user.get()
        user.set("changed")
        return before

    def on_thread():
        return user.get()

    user.set("ada")
    plan = "answer([on_loop(1), on_loop(2), on_thread()])"
    assert (await run_plan(plan, [on_loop, on_thread], limits=Limits(concurrency=1))).output == ["ada"] * 3


async def test_the_context_is_given_to_the_tool_and_cannot_be_passed_by_a_plan():
    def who(ctx: Context[str], **others):
        return [ctx.deps, ctx.idempotency_key, ctx.attempt]

    assert (await run_plan("a = who()\nanswer(a)", [who], deps="db", run_id="r")).output == ["db", "r:a", 1]
    with pytest.raises(PlanError, match="ctx"):
        await run_plan("who(ctx=1)", [who])


async def test_methods_partials_and_callable_objects_are_tools():
    class Counter:
        step = 2

        @tool(effect="read")
        def up(self, n: int) -> int:
            return n + self.step

        async def __call__(self, n: int) -> int:
            return -n

    def scale(n: int, by: int) -> int:
        return n * by

    tools = [Counter().up, tool(Counter(), name="flip"), functools.partial(scale, by=10)]
    assert (await run_plan("answer(scale(flip(up(1))))", tools)).output == -30


async def test_a_tool_from_a_schema_has_both_contracts():
    async def call(**arguments):
        return {"echo": arguments, "secret": 1}

    parameters = {
        "type": "object",
        "properties": {"when": {"type": "string"}, "size": {"$ref": "#/$defs/Size"}},
        "required": ["when"],
        "$defs": {"Size": {"enum": ["S", "L"]}},
    }
    order = Tool.from_schema("order", "Order one.", parameters, call, returns={"properties": {"echo": {}}})
    result = await run_plan("answer(order(day, 'S'))", [order], inputs={"day": datetime.date(2030, 1, 2)})
    assert result.output == {"echo": {"when": "2030-01-02", "size": "S"}}
    with pytest.raises(PlanError, match="size: 'M' is not one of"):
        await run_plan("order('now', size='M')", [order])
    with pytest.raises(RunFailed, match="when: 3 is not of type 'string'"):
        await run_plan("order(1 + 2)", [order])


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: [lambda: 1], "name="),
        (lambda: [tool(len, name="a"), tool(abs, name="a")], "two tools"),
        (lambda: [tool(len, name="answer")], "word of the plan language"),
        (lambda: [tool(len, effect="delete")], "effect must be"),
        (lambda: [tool(len, colour=1)], "unknown tool option 'colour'"),
        (lambda: [tool(len, resource="row:{id}")], "names 'id'"),
        (lambda: [tool(lambda *xs: 1, name="f")], "Take a list"),
        (lambda: [returning("Missing", 1)], "cannot resolve an annotation"),
        (lambda: [Tool.from_schema("f", "", {"type": "thing"}, len)], "not a JSON Schema"),
        (lambda: len, "must be a list"),
    ],
)
async def test_a_badly_made_tool_is_refused_with_the_fix(make, says):
    with pytest.raises((TypeError, ValueError), match=says):
        await run_plan("", make())
