"""The tasks, each with the quickest right replies that we found for each format.

A reply holds only what its model has seen: the question, and the results of earlier turns.

Code mode starts a call with literal arguments as its line arrives, and any other statement once the next
line is whole. So its scripts have more lines than they need, where that makes them faster.
"""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.latency import tools as t


@dataclass(frozen=True)
class Step:
    """A call. `line` is where the plan makes it, or None if only a tool loop needs it."""

    tool: str
    arguments: dict
    line: int | None
    needs: tuple[int, ...] = ()


@dataclass(frozen=True)
class Task:
    """
    Attributes:
        answer: The scripted reply. `right` is the part of it that a real model's must hold.
        plan: If it ends in `answer(...)`, no model has to read the results.
        code: Each turn of code mode. It ends in `final_result(...)` wherever the plan ends in `answer(...)`.
        helpers: The tasks of the nested agents.
    """

    text: str
    answer: str
    right: str
    steps: list[Step]
    plan: str
    code: list[str]
    helpers: list["Task"] = field(default_factory=list)

    @property
    def joins(self) -> bool:
        return not self.plan.rpartition("\n")[2].startswith("answer(")


@dataclass(frozen=True)
class Workload:
    tools: list[Callable]
    task: Callable[[int], Task]
    data: str = ""  # the file of its questions, which then do not recur


def data_file(name: str) -> Path:
    return Path(os.environ.get("PLANSTREAM_TEST_DATA", ""), name)


def _question(name: str, number: int) -> dict:
    return json.loads(data_file(name).read_text("utf-8").splitlines()[number])


def _subjects(question: str, count: int) -> list[str]:
    """The sets hold no plans, so the capitalised phrases stand for what a model would look up."""
    phrases = re.findall(r"[A-Z][\w.-]*(?: [A-Z][\w.-]*)*", question.partition(" ")[2])
    words = sorted(set(re.findall(r"\w+", question)), key=lambda word: (-len(word), word))
    return list(dict.fromkeys([*phrases, *words]))[:count]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _searching(queries: list[str]) -> str:
    """With speculation, code mode starts each of these as its line arrives, which `gather` would not."""
    lines = [f"r{i}=await search(query={_quoted(query)})" for i, query in enumerate(queries)]
    return "\n".join([*lines, ",".join(f"r{i}" for i in range(len(queries)))])


def _lookups(text: str, answer: str, queries: list[str]) -> Task:
    steps = [Step("search", {"query": query}, line) for line, query in enumerate(queries, 1)]
    plan = "".join(f"search({_quoted(query)})\n" for query in queries) + "join()"
    return Task(text, f"The answer is: {answer}", answer, steps, plan, [_searching(queries)])


def hotpotqa(number: int) -> Task:
    row = _question("hotpotqa.jsonl", number)
    return _lookups(row["question"].strip(), row["answer"], _subjects(row["question"], 2))


def movies(number: int) -> Task:
    row = _question("movies.jsonl", number)
    liked, _, options = row["question"].removeprefix("Find a movie similar to ").partition("\nOptions:\n")
    titles = [title.strip() for title in (*liked.split(", "), *options.strip().split("\n"))]
    return _lookups(row["question"].strip(), row["answer"], list(dict.fromkeys(titles)))


def parallelqa(number: int) -> Task:
    """Each figure is in prose, so the plan pays for an `extract` of each, and code mode for a turn.

    The set holds neither figures nor formulas. So every system works out the same made-up sum from what
    `search` returns, and only a real model is held to the set's answer.
    """
    row = _question("parallelqa.jsonl", number * 5 % 57)  # the set is sorted by width
    queries = _subjects(row["question"], row["branch"])
    heights = [t.height_of(query) for query in queries]
    steps = [Step("search", {"query": query}, line) for line, query in enumerate(queries, 1)]
    steps += [
        Step("extract", {"text": t.article(query), "reply": f'{{"height":{height}}}'}, i + 1, (i,))
        for i, (query, height) in enumerate(zip(queries, heights, strict=True))
    ]
    formula = "+".join(f"{height}*1.2" for height in heights)
    steps.append(Step("calculate", {"expression": formula}, None, tuple(range(len(queries)))))
    lines = (f"r{i}=extract(search({_quoted(q)}),height=float).height\n" for i, q in enumerate(queries))
    total = "+".join(f"r{i}*1.2" for i in range(len(queries)))
    return Task(
        row["question"].strip(),
        f"The answer is: {sum(height * 1.2 for height in heights):.1f}",
        str(row["answer"]),
        steps,
        f'{"".join(lines)}answer(f"The answer is: {{{total}:.1f}}")',
        [_searching(queries), f'final_result(response=f"The answer is: {{{formula}:.1f}}")'],
    )


def chain(number: int) -> Task:
    order = t.order_of(customer := 4100 + number)
    depot = t.depot_of(parcel := t.parcel_of(order))
    calls = {"latest_order": {"customer": customer}, "parcel": {"order": order}}
    calls |= {"depot": {"parcel": parcel}, "town": {"depot": depot}}
    return Task(
        f"In which town is the latest order of customer {customer}?",
        f"That order is now in {t.town_of(depot)}.",
        t.town_of(depot),
        [Step(*call, 1, (i - 1,) if i else ()) for i, call in enumerate(calls.items())],
        f't=town(depot(parcel(latest_order({customer}))))\nanswer(f"That order is now in {{t}}.")',
        [
            f"o=await latest_order(customer={customer})\n"
            "p=await parcel(order=o)\nd=await depot(parcel=p)\nt=await town(depot=d)\n"
            'final_result(response=f"That order is now in {t}.")'
        ],
    )


def fan_out(number: int) -> Task:
    items = t.items_of(order := 5100 + number)
    total = sum(map(t.price_of, items))
    return Task(
        f"What do the items of order {order} cost together?",
        f"Together they cost {total}.",
        str(total),
        [Step("items", {"order": order}, 1), *(Step("price", {"item": item}, 1, (0,)) for item in items)],
        f'p=[price(i) for i in items({order})]\nanswer(f"Together they cost {{sum(p)}}.")',
        [
            f"v=await items(order={order})\n"
            "import asyncio\np=await asyncio.gather(*[price(item=i) for i in v])\ns=sum(p)\n"
            'final_result(response=f"Together they cost {s}.")'
        ],
    )


def pipeline(number: int) -> Task:
    """Code mode resumes only when all pending calls are done, so a coroutine for each page gains nothing."""
    first = 6100 + 10 * number
    pages, steps = range(first, first + 6), []
    for page in pages:
        at = len(steps)
        steps += [Step("fetch", {"page": page}, 1), Step("parse", {"file": page + 100_000}, 1, (at,))]
        steps.append(Step("score", {"text": page + 200_000}, 1, (at + 1,)))
    fetching = "".join(f"r{i}=await fetch(page={page})\n" for i, page in enumerate(pages))
    best = max(t.score_of(page + 200_000) for page in pages)
    return Task(
        f"Fetch, parse and score the six pages from {first} on. What is the best score?",
        f"The best score is {best}.",
        str(best),
        steps,
        f's=[score(parse(fetch({first}+i))) for i in range(6)]\nanswer(f"The best score is {{max(s)}}.")',
        [
            f"{fetching}import asyncio\n"
            "p=await asyncio.gather(*[parse(file=r) for r in (r0,r1,r2,r3,r4,r5)])\n"
            "s=await asyncio.gather(*[score(text=x) for x in p])\n"
            'final_result(response=f"The best score is {max(s)}.")'
        ],
    )


def large_results(number: int) -> Task:
    """A tool loop's model is let off with adding 57 amounts in its head."""
    a, b = 100 + number, 500 + number
    owed = sum(i["amount"] for i in t.invoices_of(a) + t.invoices_of(b) if not i["paid"])
    return Task(
        f"How much is unpaid on the invoices of shops {a} and {b}?",
        f"In all, {owed} is unpaid.",
        str(owed),
        [Step("invoices", {"shop": shop}, 1) for shop in (a, b)],
        f"v=invoices({a})+invoices({b})\n"
        'answer(f"In all, {sum(i.amount for i in v if not i.paid)} is unpaid.")',
        [
            f"v=await invoices(shop={a})\nw=await invoices(shop={b})\n"
            "final_result(response=f\"In all, {sum(i['amount'] for i in v+w if not i['paid'])} is unpaid.\")"
        ],
    )


def _helper(record: int) -> Task:
    """Its two records are prose, which a model must read."""
    records = (record, record + 1)
    right = str(max(map(t.next_record, records)))
    return Task(
        f"What is the highest replacement of record {record} and the next?",
        f"It is {right}.",
        right,
        [Step("archive", {"record": r}, line) for line, r in enumerate(records, 1)],
        f"archive({record})\narchive({record}+1)\njoin()",
        [f"a=await archive(record={record})\nb=await archive(record={record + 1})\na,b"],
    )


def nested(number: int) -> Task:
    records = [20_000 + 1_000 * i + 10 * number for i in range(3)]
    helpers = list(map(_helper, records))
    right = max(helper.right for helper in helpers)
    asking = 'f"What is the highest replacement of record {r} and the next?"'
    return Task(
        "Ask the clerk, for each of the records {}, {} and {}, for the highest replacement of it and "
        "the next. Which is the highest of all?".format(*records),
        f"The highest is {right}.",
        right,
        [Step("clerk", {"task": helper.text}, 1) for helper in helpers],
        f"[clerk({asking}) for r in {records}]\njoin()",
        [f"import asyncio\nawait asyncio.gather(*[clerk(task={asking}) for r in {records}])"],
        helpers,
    )


def no_parallelism(number: int) -> Task:
    """Each step needs a model to read the last result."""
    records = [30_000 + number]
    steps = []
    for hop in range(3):
        steps.append(Step("archive", {"record": records[-1]}, hop + 1, (len(steps) - 1,) if hop else ()))
        records.append(t.next_record(records[-1]))
        if hop < 2:
            reading = {"text": t.record_text(records[-2]), "reply": f'{{"next":{records[-1]}}}'}
            steps.append(Step("extract", reading, hop + 2, (len(steps) - 1,)))
    hops = (f"{new}=archive(extract({old},next=int).next)\n" for old, new in ("ab", "bc"))
    return Task(
        f"Record {records[0]} has been replaced three times. Which record is the current one?",
        f"The current record is {records[-1]}.",
        str(records[-1]),
        steps,
        f"a=archive({records[0]})\n{''.join(hops)}join(c)",
        [f"await archive(record={record})" for record in records[:3]],
    )


WORKLOADS = {
    "HotpotQA": Workload([t.search], hotpotqa, "hotpotqa.jsonl"),
    "Movie Recommendation": Workload([t.search], movies, "movies.jsonl"),
    "ParallelQA": Workload([t.search, t.calculate], parallelqa, "parallelqa.jsonl"),
    "Chain": Workload([t.latest_order, t.parcel, t.depot, t.town], chain),
    "Fan-out": Workload([t.items, t.price], fan_out),
    "Stragglers": Workload([t.fetch, t.parse, t.score], pipeline),
    "Large results": Workload([t.invoices], large_results),
    "Nested agents": Workload([t.archive], nested),
    "No parallelism": Workload([t.archive], no_parallelism),
}
