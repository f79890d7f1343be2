"""The runs in released-runs.db: their agents, tools and scripted replies, and what must become of each.

A journal knows its task, and each tool's name, fields and options. So none of those may change here, and
nothing is shared with other tests. Only planstream's public names are used, and no reply depends on a prompt.
"""

import contextlib
import json
import os
import socket
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import anyio
from pydantic import BaseModel

from planstream import Agent, Done, Limits, MCPServer, PlanstreamError, Recipe, run_plan, tool
from planstream.models import ToolUse
from planstream.testing import replay

FILE = Path(__file__).with_name("released-runs.db")
TASK = "Refund order 5120."
ANSWER = "Refunded 54.00."

RECIPE = '''\
# planstream recipe 1
def refund_order(order_id: int):
    """Refund an order in full."""
    order = get_order(order_id)
    paid = refund(order_id, order.total)
    answer(paid)
'''


class Order(BaseModel):
    order_id: int
    total: float


class Desk:
    """The tools. `calls` holds each call that was really made, as its tool's name and its arguments."""

    def __init__(self):
        self.calls = []
        self.stalled = None  # an event. `ship` then sets it, and hangs.
        self.url = None  # of the MCP server, while it is served
        self.tools = [
            tool(self.get_order, effect="read"),
            tool(self.get_email, effect="read", untrusted=True),
            tool(self.add_note, effect="write"),
            tool(self.ship, effect="write"),
            tool(self.refund, effect="write", approval=True),
        ]

    async def get_order(self, order_id: int) -> Order:
        self.calls.append(("get_order", order_id))
        if order_id == 404:
            raise LookupError("there is no such order")
        return Order(order_id=order_id, total=54) if order_id else "no order at all"

    async def get_email(self, order_id: int) -> str:
        self.calls.append(("get_email", order_id))
        return "The mug came broken. I paid 54."

    async def add_note(self, text: str) -> str:
        self.calls.append(("add_note", text))
        return "noted"

    async def ship(self, order_id: int) -> str:
        self.calls.append(("ship", order_id))
        if self.stalled:
            self.stalled.set()
            await anyio.sleep_forever()
        return "shipped"

    async def refund(self, order_id: int, amount: float) -> float:
        self.calls.append(("refund", order_id, amount))
        return amount

    async def relay(self, plan: str, root_cause: bool = False) -> str:
        """A tool that uses planstream itself, and so can fail with any of its errors."""
        self.calls.append(("relay", plan))
        try:
            limits = Limits(tool_calls=2)
            await run_plan(plan, Desk().tools, limits=limits, approve=lambda request: "not today")
        except PlanstreamError as error:
            raise (error.__cause__ if root_cause else error) from None
        return "relayed"

    async def recall(self) -> str:
        self.calls.append(("recall",))
        return (await replay("no-such-store.db", "r", [])).output

    @contextlib.contextmanager
    def served(self):
        """An MCP server on a loopback port, whose calls count as this desk's."""
        import uvicorn
        from mcp import types
        from mcp.server.lowlevel import Server

        def spec(name, read_only):
            return types.Tool(
                name=name,
                input_schema={"type": "object", "properties": {"sku": {"type": "string"}}},
                output_schema={"type": "object", "properties": {"left": {"type": "integer"}}},
                annotations=types.ToolAnnotations(read_only_hint=read_only),
            )

        async def list_tools(context, params):
            return types.ListToolsResult(tools=[spec("stock", True), spec("reserve", False)])

        async def call_tool(context, params):
            self.calls.append((params.name, sku := params.arguments["sku"]))
            if sku != "mug":
                text = types.TextContent(type="text", text="there is no such item")
                return types.CallToolResult(content=[text], is_error=True)
            left = {"stock": 4, "reserve": 3}[params.name]
            return types.CallToolResult(content=[], structured_content={"left": left})

        app = Server("depot", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app()
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            try:
                yield
            finally:
                server.should_exit = True
                thread.join()


def own_tools(desk, model):
    return desk.tools


def a_nested_agent(desk, model):
    return [Agent(model, desk.tools).as_tool("clerk"), desk.tools[-1]]


def a_recipe(desk, model):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "refund_order.plan")).write_text(RECIPE, "utf-8")
        return [Recipe.load(path).as_tool(desk.tools)]


def an_mcp_server(desk, model):
    return [MCPServer(name="depot", url=desk.url, options={"reserve": {"approval": True}})]


def faulty_tools(desk, model):
    def crash() -> str:
        os._exit(1)

    faulty = [tool(desk.relay, effect="read"), tool(desk.recall, effect="read")]
    return [*desk.tools, *faulty, tool(crash, effect="read", worker="process")]


@dataclass(frozen=True)
class Cut:
    """A reply whose stream broke after this text."""

    text: str


@dataclass(frozen=True)
class Sample:
    """
    Attributes:
        state: As it is stored.
        recorded: The replies that the journal holds, in order.
        plan: For a run of `run_plan`, which has no agent.
        decided: The decisions that the journal holds. In a run that ended, all else was approved.
        error: The name of the class that a failed run raises.
        decisions: What a paused run waits for, and is given.
        replies: Those that the model gives after a resume, in order.
        calls: The calls of tools after a resume, in order.
        output: After a resume, or in a finished run. None if a failed run would only fail again.
    """

    state: str
    recorded: Sequence[Any] = ()
    strategy: str = "compiler"
    tools: Callable[[Desk, Any], list[Any]] = own_tools
    plan: str | None = None
    inputs: dict[str, Any] | None = None
    decided: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    decisions: dict[str, Any] = field(default_factory=dict)
    replies: Sequence[Any] = ()
    calls: Sequence[tuple[Any, ...]] = ()
    output: Any = ANSWER

    @contextlib.contextmanager
    def desk(self):
        desk = Desk()
        with desk.served() if self.tools is an_mcp_server else contextlib.nullcontext():
            yield desk

    def subject(self, desk, model, store=None):
        """The agent, or the plan's tools."""
        tools = self.tools(desk, model)
        return tools if self.plan else Agent(model, tools, strategy=self.strategy, store=store)

    def run(self, desk, model, store, **options):
        subject = self.subject(desk, model, store)
        if self.plan:
            return run_plan(self.plan, subject, inputs=self.inputs, store=store, **options)
        return subject.run(TASK, **options)


OUTAGE = ConnectionError("the model is down")
REFUNDED = [("refund", 5120, 54)]


def three_ways(name, before, node, after, **options):
    """One run that pauses at `node`, or with none is interrupted; one that ends; one whose last reply fails.

    `before` and `after` are the replies on either side of that stop.
    """
    *most, last = replies = [*before, *after]
    stopped = Sample("interrupted", before, replies=after, **options)
    if node:
        stopped = replace(stopped, state="paused", decisions={node: True}, calls=REFUNDED)
    return {
        f"{name}-{stopped.state}": stopped,
        f"{name}-done": Sample("done", replies, **options),
        f"{name}-failed": Sample("failed", [*most, OUTAGE], error="ModelError", replies=[last], **options),
    }


def strategy(name, before, node, after):
    return three_ways(name, before, node, after, strategy=name)


READ = "order = get_order(order_id=5120)\n"
PAY = "paid = refund(order_id=5120, amount=order.total)\n"
SAY = 'answer(f"Refunded {paid:.2f}.")'
READ_NATIVELY = [ToolUse("get_order", '{"order_id": 5120}')]
PAY_NATIVELY = [ToolUse("refund", '{"order_id": 5120, "amount": 54}')]
STEPS = json.dumps(
    {
        "steps": [
            {"id": 1, "text": "Look the order up.", "needs": [], "tools": ["get_order"]},
            {"id": 2, "text": "Refund its total.", "needs": [1], "tools": ["refund"]},
        ]
    }
)
EXECUTED = [READ_NATIVELY, "Its total is 54.", PAY_NATIVELY]
CONCLUDED = ["It is refunded.", json.dumps({"answer": ANSWER})]
WHOLE = '{"parts": []}'
JUDGED = '{"progress": 9, "validity": 9, "consistency": 9, "dead_end": false}'

STRATEGIES = {
    **strategy("compiler", [READ + PAY + "join(paid)"], "paid", [ANSWER]),
    **strategy("react", [READ_NATIVELY, PAY_NATIVELY], "refund#1", [ANSWER]),
    **strategy("native", [READ_NATIVELY, PAY_NATIVELY], "refund#1", [ANSWER]),
    **strategy(
        "rewoo",
        [
            "Plan: Look it up.\n#E1 = get_order(order_id=5120)\n"
            "Plan: Pay it back.\n#E2 = refund(order_id=5120, amount=#E1.total)"
        ],
        "E2",
        [ANSWER],
    ),
    **strategy("plan_execute", [STEPS, *EXECUTED], "step2/refund#1", CONCLUDED),
    **strategy("hybrid", [STEPS, '{"problems": []}', *EXECUTED], "step2/refund#1", CONCLUDED),
    **strategy(
        "reflexion",
        [READ + "answer(order.total)", '{"passed": false, "lesson": "Make the refund."}', READ + PAY + SAY],
        "attempt2/paid",
        ['{"passed": true}'],
    ),
    **strategy("cot", ["The order came to 54, so that much goes back."], None, [ANSWER]),
    **strategy("plan_and_solve", ["First find the total, which is 54. Then refund it."], None, [ANSWER]),
    **strategy(
        "decompose",
        [
            '{"parts": ["Look the order up.", "Refund its total."], "in_order": true}',
            *[WHOLE, READ + "answer(order.total)"],
            *[WHOLE, "paid = refund(order_id=5120, amount=54)\n" + SAY],
        ],
        "part2/paid",
        [ANSWER],
    ),
    **strategy(
        "codeact",
        [
            f"```python\n{READ}print(order)\n```",
            "```python\nprint(refund(order_id=5120, amount=order['total']))\n```",
        ],
        "code#2/refund#1",
        [ANSWER],
    ),
    **strategy(
        "tot", ["The order came to 54.", '{"score": 7}'], None, [f"Answer: {ANSWER}", '{"score": 10}']
    ),
    **strategy(
        "lats",
        [*[READ_NATIVELY] * 3, JUDGED, *[PAY_NATIVELY] * 3, JUDGED, *[ANSWER] * 3, JUDGED],
        "refund#1",
        [ANSWER],
    ),
    **strategy("auto", ["STRATEGY: react", READ_NATIVELY, PAY_NATIVELY], "refund#1", [ANSWER]),
}
# It outlives a judge's failure once another has answered, so here the first one fails.
STRATEGIES["tot-failed"] = replace(
    STRATEGIES["tot-failed"], recorded=[f"Answer: {ANSWER}", OUTAGE], replies=['{"score": 10}']
)

RESERVE = 'before = stock(sku="mug")\nafter = reserve(sku="mug")\nanswer(before.left - after.left)'
BY_RECIPE = "paid = refund_order(5120)\n" + SAY

KINDS_OF_TOOL = {
    **three_ways(
        "nested",
        ['done = clerk(task="Refund order 5120 in full.")\njoin(done)', READ + PAY + "join(paid)"],
        "done/paid",
        ["It is refunded.", ANSWER],
        tools=a_nested_agent,
    ),
    "recipe-paused": Sample(
        "paused", [BY_RECIPE], tools=a_recipe, decisions={"paid/paid": True}, calls=REFUNDED
    ),
    "recipe-done": Sample("done", [BY_RECIPE], tools=a_recipe),
    "recipe-failed": Sample(
        "failed", plan="answer(refund_order(0))", tools=a_recipe, error="RunFailed", output=None
    ),
    "mcp-paused": Sample(
        "paused",
        [RESERVE],
        tools=an_mcp_server,
        decisions={"after": True},
        calls=[("reserve", "mug")],
        output="1",
    ),
    "mcp-done": Sample("done", [RESERVE], tools=an_mcp_server, output="1"),
    "mcp-failed": Sample(
        "failed", plan='answer(stock(sku="hat"))', tools=an_mcp_server, error="RunFailed", output=None
    ),
}

NOTE = 'noted = add_note(text="The customer asked for a refund.")\n'
QUOTES_A_PLAN = 'To note it, I would send:\n<plan>\nadd_note(text="This must never be written.")\n</plan>'
TWO_ROUNDS = [
    *["first = get_order(order_id=5118)\njoin(first)", "REPLAN: that is another order."],
    *["second = get_order(order_id=5119)\njoin(second)", "REPLAN: so is that."],
]


def paused_to_pay(*recorded, node="paid", **options):
    return Sample("paused", recorded, decisions={node: True}, calls=REFUNDED, **options)


COMPILER = {
    "answer-paused": paused_to_pay(READ + PAY + SAY),
    "answer-done": Sample("done", [READ + PAY + SAY]),
    "no-plan-done": Sample("done", ["Which items came back?"], output="Which items came back?"),
    "join-done": Sample("done", [READ + "join(order)", "It came to 54."], output="It came to 54."),
    "retold-write-paused": paused_to_pay(
        READ + NOTE + "join(order)", "REPLAN: it has not been refunded.", READ + NOTE + PAY + SAY
    ),
    "prose-question-paused": paused_to_pay(
        READ + PAY + "\nWould you like me to email the customer too?", replies=[ANSWER]
    ),
    "extract-paused": paused_to_pay(
        "email = get_email(order_id=5120)\nclaim = extract(email, amount=float)\n"
        "paid = refund(order_id=5120, amount=claim.amount)\n" + SAY,
        '{"amount": 54}',
    ),
    "repair-paused": paused_to_pay(
        NOTE + "order = get_order(order_id=404)\n" + PAY + SAY, READ + PAY + SAY, node="paid#2"
    ),
    "denial-paused": paused_to_pay(
        "twice = refund(order_id=5120, amount=108)\nanswer(twice)",
        READ + PAY + SAY,
        decided={"twice": "too much"},
    ),
    "bad-plan-paused": paused_to_pay(READ + "paid = refund(order=5120)\n" + SAY, PAY + SAY),
    "broken-stream-paused": paused_to_pay(Cut(READ + "paid = refu"), READ + PAY + SAY),
    # The first has not been asked about yet. The second was resumed once, and paused to ask.
    "doubt-interrupted": Sample(
        "interrupted",
        [READ + "sent = ship(order_id=5120)\n" + NOTE + "answer(sent)"],
        decisions={"sent": Done("shipped before")},
        calls=[("add_note", "The customer asked for a refund.")],
        output="shipped before",
    ),
    "doubt-paused": Sample(
        "paused",
        [NOTE + "sent = ship(order_id=5120)\nanswer(sent)"],
        decisions={"sent": True},
        calls=[("ship", 5120)],
        output="shipped",
    ),
    "settled-doubt-paused": paused_to_pay(
        "sent = ship(order_id=5120)\njoin(sent)",
        "REPLAN: it has not been refunded.",
        READ + PAY + SAY,
        decided={"sent": Done("shipped before")},
    ),
    **three_ways("three-rounds", [*TWO_ROUNDS, READ + PAY + "join(paid)"], "paid", [ANSWER]),
    "out-of-replans-failed": Sample(
        "failed",
        [*TWO_ROUNDS, READ + "join(order)", "REPLAN: it has not been refunded."],
        error="LimitExceeded",
        output=None,
    ),
    "quoted-plan-done": Sample("done", [READ + "join(order)", QUOTES_A_PLAN], output=QUOTES_A_PLAN),
    # Unlike in a replay, a write could really be made here.
    "quoted-plan-paused": paused_to_pay(
        'said = clerk(task="How would you note it?")\npaid = refund(order_id=5120, amount=54)\nanswer(said)',
        READ + "join(order)",
        QUOTES_A_PLAN,
        tools=a_nested_agent,
        output=QUOTES_A_PLAN,
    ),
    "run-plan-paused": paused_to_pay(plan="order = get_order(wanted)\n" + PAY + SAY, inputs={"wanted": 5120}),
    "run-plan-done": Sample("done", plan=READ + "answer(order)", output=Order(order_id=5120, total=54)),
}

EVERY_FAULT = """\
attempt(relay("get_order(1, 2, 3)"), "")
attempt(relay("get_order(404)"), "")
attempt(relay("get_order(0)", root_cause=True), "")
attempt(relay("refund(1, 2)", root_cause=True), "")
attempt(relay("add_note(get_email(1))", root_cause=True), "")
attempt(relay("answer('x' * 10 ** 9)", root_cause=True), "")
attempt(recall(), "")
attempt(crash(), "")
"""


def failed(error, *recorded, **options):
    return Sample("failed", recorded, error=error, output=None, **options)


ERRORS = {
    "bad-plans-failed": failed("PlanError", *["paid = refund(order=5120)\nanswer(paid)"] * 3),
    "broken-streams-failed": failed("BrokenStream", *[Cut(READ + "paid = refu")] * 3),
    "broken-contracts-failed": failed("RunFailed", *["answer(get_order(order_id=0))"] * 3),
    "denial-failed": failed("RunFailed", plan=READ + PAY + SAY, decided={"paid": False}),
    "untrusted-denial-failed": failed(
        "RunFailed", plan="add_note(get_email(5120))", decided={"add_note#1": "it is rude"}
    ),
    "relayed-limit-failed": failed(
        "RunFailed", plan="relay('[get_order(n) for n in (1, 2, 3)]')", tools=faulty_tools
    ),
    "every-fault-paused": paused_to_pay(EVERY_FAULT + READ + PAY + SAY, tools=faulty_tools),
    "every-fault-done": Sample("done", [EVERY_FAULT + READ + PAY + SAY], tools=faulty_tools),
}

SAMPLES = STRATEGIES | KINDS_OF_TOOL | COMPILER | ERRORS
