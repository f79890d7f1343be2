"""Tools that sleep. A call's delay depends on its argument alone, so every system gets the same."""

import asyncio
import functools
import math
import os
import random

from typing_extensions import TypedDict

from planstream import run_plan

SEARCH_SECONDS = 0.61  # with SPREAD, the slowest of eight takes about 1.13 s, as in the LLMCompiler paper
SERVICE_SECONDS = 0.3
SPREAD = 0.48
STRAGGLER_SECONDS = 1.5
STAGES = ("fetch", "parse", "score")

WIKIPEDIA = "BENCHMARK_WIKIPEDIA"  # the address of a MediaWiki API, which `search` then really asks


def seconds(tool: str, argument: object) -> float:
    if tool == "calculate":
        return 0
    if tool in STAGES and int(argument) % 10 == STAGES.index(tool):  # in each stage another is slow
        return STRAGGLER_SECONDS
    mean = SEARCH_SECONDS if tool in ("search", "archive") else SERVICE_SECONDS
    return random.Random(f"{tool} {argument}").lognormvariate(math.log(mean) - SPREAD**2 / 2, SPREAD)


def figure(kind: str, key: object, low: int, high: int) -> int:
    return random.Random(f"{kind} of {key}").randint(low, high)


def height_of(subject: str) -> int:
    return figure("height", subject, 1_000, 9_999)


def article(query: str) -> str:
    return (
        f"{query} is the subject of this page. Its height is {height_of(query)} m. "
        + "The page goes on about it, as a first paragraph does. " * 10
    )


async def search(query: str) -> str:
    """The first paragraph of the encyclopedia's page on something."""
    if address := os.environ.get(WIKIPEDIA):
        return await _from_wikipedia(address, query)
    await asyncio.sleep(seconds("search", query))
    return article(query)


async def _from_wikipedia(address: str, query: str) -> str:
    import httpx

    wanted = {"action": "query", "format": "json", "generator": "search", "gsrsearch": query, "gsrlimit": 1}
    wanted |= {"prop": "extracts", "exintro": 1, "explaintext": 1}
    async with httpx.AsyncClient(headers={"User-Agent": "planstream-benchmark"}) as client:
        pages = (
            (await client.get(address, params=wanted))
            .raise_for_status()
            .json()
            .get("query", {})
            .get("pages", {})
        )
    return next((page["extract"][:2_000] for page in pages.values()), "No page was found.")


async def calculate(expression: str) -> float:
    """The value of an arithmetic expression."""
    return (await run_plan(f"answer({expression})")).output  # a plan is never passed to eval


def order_of(customer: int) -> int:
    return figure("order", customer, 10_000, 99_999)


def parcel_of(order: int) -> int:
    return figure("parcel", order, 100_000, 999_999)


def depot_of(parcel: int) -> int:
    return figure("depot", parcel, 100, 999)


def town_of(depot: int) -> str:
    return ("Leeds", "Ghent", "Turku", "Porto")[depot % 4]


async def latest_order(customer: int) -> int:
    """A customer's latest order."""
    await asyncio.sleep(seconds("latest_order", customer))
    return order_of(customer)


async def parcel(order: int) -> int:
    """The parcel of an order."""
    await asyncio.sleep(seconds("parcel", order))
    return parcel_of(order)


async def depot(parcel: int) -> int:
    """The depot that holds a parcel."""
    await asyncio.sleep(seconds("depot", parcel))
    return depot_of(parcel)


async def town(depot: int) -> str:
    """Where a depot is."""
    await asyncio.sleep(seconds("town", depot))
    return town_of(depot)


def items_of(order: int) -> list[int]:
    return [order * 100 + i for i in range(figure("size", order, 8, 16))]


def price_of(item: int) -> int:
    return figure("price", item, 5, 90)


async def items(order: int) -> list[int]:
    """The items of an order."""
    await asyncio.sleep(seconds("items", order))
    return items_of(order)


async def price(item: int) -> int:
    """The price of an item."""
    await asyncio.sleep(seconds("price", item))
    return price_of(item)


def score_of(text: int) -> int:
    return figure("score", text, 100, 999)


async def fetch(page: int) -> int:
    """Download a page. Gives the number of the file."""
    await asyncio.sleep(seconds("fetch", page))
    return page + 100_000


async def parse(file: int) -> int:
    """Parse a file. Gives the number of the text."""
    await asyncio.sleep(seconds("parse", file))
    return file + 100_000


async def score(text: int) -> int:
    """Score a text."""
    await asyncio.sleep(seconds("score", text))
    return score_of(text)


class Invoice(TypedDict):
    number: int
    customer: str
    issued: str
    amount: int
    paid: bool


@functools.cache  # making them up is no part of the delay
def invoices_of(shop: int) -> list[Invoice]:
    return [
        {"number": number, "customer": f"Customer {number % 997}", "issued": f"2026-03-{number % 28 + 1:02}"}
        | {"amount": figure("amount", number, 10, 900), "paid": number % 7 > 0}
        for number in range(shop * 1_000, shop * 1_000 + 200)
    ]


async def invoices(shop: int) -> list[Invoice]:
    """All invoices of a shop."""
    await asyncio.sleep(seconds("invoices", shop))
    return invoices_of(shop)


def next_record(record: int) -> int:
    return figure("next", record, 10_000, 99_999)


def record_text(record: int) -> str:
    return f"Record {record} was filed long ago. A note says that record {next_record(record)} replaced it."


async def archive(record: int) -> str:
    """The text of a record."""
    await asyncio.sleep(seconds("archive", record))
    return record_text(record)
