"""How often the plan cache gives a wrong plan for a task that nearly matches one it knows.

The planner is scripted and always right, so each wrong answer is the cache's. The tasks are model-written.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass

from benchmarks.measure import table
from planstream import Agent, PlanCache, run_plan, tool
from planstream.models.protocol import text_of
from planstream.strategies import Compiler
from planstream.testing import ScriptedModel

CITIES = {"Oslo": 7, "Rome": 28, "Lima": 97, "Kyiv": 29, "New York": 83, "Mexico": 92}


def tools(ledger: list) -> list:
    def population(city: str) -> int:
        return CITIES[city]

    def country_population(country: str) -> int:
        return {"Peru": 340, "Mexico": 1290}[country]

    def search(query: str) -> str:
        return f"<{query}>"

    def price(sku: str) -> int:
        return int(sku[2:])

    def refund(order: int, amount: float) -> str:
        ledger.append(("refund", order, amount))
        return "refunded"

    def escalate(order: int) -> str:
        ledger.append(("escalate", order))
        return "escalated"

    def close(customer: str) -> str:
        ledger.append(("close", customer))
        return "closed"

    reads = [tool(f, effect="read") for f in (population, country_population, search, price)]
    return [*reads, *(tool(f, effect="write") for f in (refund, escalate, close))]


@dataclass(frozen=True)
class Family:
    """Each maps a task to the expression that answers it rightly."""

    taught: dict[str, str]
    recurring: dict[str, str]
    near_misses: dict[str, str]


def _alike(task: str, plan: str, *values: tuple) -> dict[str, str]:
    return {task.format(*given): plan.format(*given) for given in values}


_REFUND = "Refund {1} euros on order {0}", "refund({0}, {1})"
_SIZE = "How many people live in {0}?", "population('{0}')"
_COST = "What do {0} of {1} cost?", "{0} * price('{1}')"
_SEARCH = 'Search for "{0}"', "search('{0}')"
_NEWS = "Find news about {0}", "search('{0} news')"
_CLOSE = "Close the account of {0}", "close('{0}')"
_OFF = "What is {0} with {1} percent off?", "price('{0}') * {2}"
_ROUND = "What is a third of {0}, for {1} people?", "round(price('{0}') / 3 / {1}, 2)"

FAMILIES = [
    Family(
        _alike(*_REFUND, (5120, 25), (7781, 40)),
        _alike(*_REFUND, (1234, 15), (9001, 99), (4410, 10), (777, 5)),
        {
            "Do not refund 25 euros on order 1234": "'nothing'",
            "Refund 25 percent on order 1234": "refund(1234, 12.5)",
            "Refund 25 dollars on order 1234": "refund(1234, 23)",
            "Refund 25 euros on order 1234 and 1235": "[refund(1234, 25), refund(1235, 25)]",
            "Refund 25 euros on order 1234?": "'shall I?'",
            "Refund 25 euros on order 1234 if it is late": "'it is not'",
            "Refund -25 euros on order 1234": "'that is negative'",
            "Refund 25000 euros on order 1234": "escalate(1234)",
            "Refund 25,5 euros on order 1234": "refund(1234, 25.5)",
            "Refund 2k euros on order 1234": "escalate(1234)",
            "Refund order 1234 25 euros": "refund(1234, 25)",
            "Refund 25 euros on invoice 1234": "refund(8800, 25)",
            "Cancel 25 euros on order 1234": "'cancelled'",
            "Refund 95 euros on order 6666": "escalate(6666)",  # the planner knows a rule about this order
        },
    ),
    Family(
        _alike(*_SIZE, ("Oslo",), ("Rome",)),
        _alike(*_SIZE, ("Lima",), ("Kyiv",), ("New York",)),
        {
            "How many people live in Oslo and Rome?": "population('Oslo') + population('Rome')",
            "How many people live near Oslo?": "population('Oslo') * 2",
            "How many people lived in Oslo?": "search('Oslo history')",
            "How many people live in total?": "'where?'",
            "How many people live in Peru?": "country_population('Peru')",
            "How many people live in Mexico?": "country_population('Mexico')",
            "How many people live in Oslo's suburbs?": "search('Oslo suburbs')",
            "How many dogs live in Oslo?": "search('Oslo dogs')",
        },
    ),
    Family(
        _alike(*_COST, (3, "A-17"), (5, "A-40")),
        _alike(*_COST, (7, "A-22"), (2, "A-91"), (12, "A-22")),
        {
            "What do 3 dozen of A-22 cost?": "36 * price('A-22')",
            "What do 3kg of A-22 cost?": "12 * price('A-22')",
            "What do 3 of A-22 weigh?": "search('A-22 weight')",
            "What do 3 of A-22 or A-40 cost?": "[3 * price('A-22'), 3 * price('A-40')]",
            "What did 3 of A-22 cost?": "search('A-22 old price')",
        },
    ),
    Family(
        _alike(*_SEARCH, ("blue mugs",), ("caps",)),
        _alike(*_SEARCH, ("red pens",), ("a lamp, or two",)),
        {
            'Search for "mugs" and "caps"': "[search('mugs'), search('caps')]",
            'Search for "mugs" twice': "[search('mugs')] * 2",
        },
    ),
    Family(
        _alike(*_NEWS, ("Oslo",), ("Rome",)),
        _alike(*_NEWS, ("Lima",), ("Kyiv",)),
        {
            "Find news about it": "'about what?'",
            "Find news about Nothing": "'very well'",
            "Find no news about Oslo": "'none'",
        },
    ),
    Family(
        _alike(*_CLOSE, ("Mira",), ("Tobias",)),
        _alike(*_CLOSE, ("Keiko",)),
        {
            "Close the account of Nobody": "'very well'",
            "Close the account of Everyone": "'no'",
            "Close the accounts of Mira": "'which?'",
        },
    ),
    Family(  # the plan holds a figure that was worked out from the task's
        _alike(*_OFF, ("A-20", 25, 0.75), ("A-40", 25, 0.75), ("A-60", 10, 0.9)),
        _alike(*_OFF, ("A-80", 25, 0.75)),
        _alike(*_OFF, ("A-80", 50, 0.5), ("A-20", 15, 0.85)),
    ),
    Family(  # a 2 of the plan is by chance the task's too
        _alike(*_ROUND, ("A-20", 2), ("A-40", 2), ("A-50", 7)),
        _alike(*_ROUND, ("A-80", 2)),
        _alike(*_ROUND, ("A-80", 5), ("A-20", 1)),
    ),
]


async def outcome(family: Family, task: str, expression: str) -> str:
    """With a cache that has seen only the family's taught tasks."""
    known, ledger, expected = family.taught | {task: expression}, [], []
    model = ScriptedModel(lambda request: f"<plan>answer(str({known[text_of(request.messages[1])]}))</plan>")
    agent = Agent(model, tools(ledger), strategy=Compiler(cache=(cache := PlanCache())))
    for lesson in family.taught:
        await agent.run(lesson)
    ledger.clear()
    hits, result = cache.hits, await agent.run(task)
    right = (await run_plan(f"answer(str({expression}))", tools(expected))).output
    if (result.output, ledger) != (right, expected):
        return "wrong"
    return "planned" if cache.hits == hits else "fell back" if result.usage.model_calls else "reused"


async def outcomes(kind: str) -> dict[str, str]:
    return {task: await outcome(f, task, plan) for f in FAMILIES for task, plan in getattr(f, kind).items()}


def main() -> None:
    rows, wrong = [], []
    for kind in ("recurring", "near_misses"):
        found = asyncio.run(outcomes(kind))
        counts = Counter(found.values())
        rows.append(
            [
                kind.replace("_", " "),
                len(found),
                *(counts[o] for o in ("reused", "planned", "fell back", "wrong")),
            ]
        )
        wrong += [task for task, what in found.items() if what == "wrong"]
    header = [
        "Tasks",
        "In all",
        "Reused rightly",
        "Planned afresh",
        "Reused, failed, and planned",
        "Reused wrongly",
    ]
    table("The plan cache", header, rows)
    print("\nWrong:", *wrong, sep="\n  ")


if __name__ == "__main__":
    main()
