"""`wrap_model` hooks, and the three hooks of the manual. Models are scripted."""

import re
from collections import Counter
from pathlib import Path

import anyio
import pytest

from benchmarks.player import Player
from planstream import Agent, LimitExceeded, Limits, ModelError, Stop, tool
from planstream.testing import ScriptedModel
from tests.strategies.conformance import ALL, REFUND, Desk
from tests.talk import plan


def hook(wrap_model):
    return type("Hook", (), {"wrap_model": staticmethod(wrap_model)})()


@pytest.mark.parametrize("strategy", ALL)
async def test_a_hook_sees_every_request_and_its_usage(strategy):
    spent, model = [], Player(REFUND).model()

    @hook
    async def count(request, call_next):
        (reply := await call_next(request)).when_done(spent.append)
        return reply

    result = await Agent(model, Desk().tools, strategy=strategy, hooks=[count]).run(REFUND.task)
    assert (result.output, len(spent)) == (REFUND.answer, len(model.requests))
    assert sum(usage.output_tokens for usage in spent) == result.usage.output_tokens


async def test_a_reply_still_streams_through_a_hook_that_rewrites_it():
    started = anyio.Event()

    class Slow:
        async def stream(self, request):
            yield "<plan>\nx = LOOK()\nanswer("
            await started.wait()
            yield "x)\n</plan>"

    @tool(effect="read")
    async def look() -> str:
        started.set()
        return "seen"

    @hook
    async def lower(request, call_next):
        return (chunk.lower() async for chunk in await call_next(request))

    assert (await Agent(Slow(), [look], hooks=[lower]).run("Look")).output == "seen"


async def test_a_hook_may_read_the_reply_ask_again_or_answer_itself_and_that_is_journalled(tmp_path):
    @hook
    async def insist(request, call_next):
        with pytest.raises(ModelError):
            await call_next(request)
        reply = await call_next(request)
        return "Withheld." if "rude" in await reply.text() else reply

    replies = iter([None, "Something rude."])
    model = ScriptedModel(lambda request: next(replies) or 1 / 0)
    for _ in range(2):
        result = await Agent(model, hooks=[insist], store=tmp_path / "db").run("Hi", run_id="r")
        assert (result.output, result.usage.model_calls) == ("Withheld.", 2)


async def test_an_outer_hook_gets_a_substitute_as_a_reply_and_limits_still_end_a_loop():
    @hook
    async def outer(request, call_next):
        return await (await call_next(request)).text()

    @hook
    async def canned(request, call_next):
        return plan("join(1)")

    with pytest.raises(LimitExceeded):
        await Agent(ScriptedModel([]), hooks=[outer, canned], limits=Limits(model_calls=3)).run("Hi")


class TestTheManualsHooks:
    """Each holds inside a nested agent, after a resume."""

    @pytest.fixture
    def manual(self):
        page = (Path(__file__).parents[2] / "docs" / "reference" / "hooks.md").read_text("utf-8")
        names = {"Stop": Stop, "re": re, "Counter": Counter}
        for source in re.findall(r"^class .*?\n\n\n", page, re.DOTALL | re.MULTILINE):
            assert len(source.strip().splitlines()) < 15
            exec(source, names)
        return names

    async def resumed(self, hooks, tmp_path, step, between=lambda: None):
        self.refunds = []
        refund = tool(lambda amount: self.refunds.append(amount), name="refund", effect="write")
        card = tool(lambda: "4111 1111 1111 1111", name="card", effect="read")
        confirm = tool(lambda: None, name="confirm", effect="write", approval=True)
        self.model = ScriptedModel([plan("confirm()", step, "join()"), '{"n": 1}', "Done."])
        clerk = Agent(self.model, [refund, card, confirm]).as_tool("clerk")
        agent = Agent(
            ScriptedModel([plan("answer(clerk('Go'))")]), [clerk], hooks=hooks, store=tmp_path / "db"
        )
        [request] = (await agent.run("Go", run_id="r", deps="u")).pending
        between()
        return await agent.run("Go", run_id="r", deps="u", decisions={request.node: True})

    async def test_the_guardrail(self, manual, tmp_path):
        with pytest.raises(Stop):
            await self.resumed([manual["RefundCap"]()], tmp_path, "refund(5000)")
        assert not self.refunds

    async def test_the_redaction_which_extract_passes_too(self, manual, tmp_path):
        await self.resumed([manual["HideCards"]()], tmp_path, "c = card(); e = extract(c, n=int); card()")
        sent = str([request.messages for request in self.model.requests[1:]])
        assert ("4111" in sent, "[card]" in sent) == (False, True)

    async def test_the_budget(self, manual, tmp_path):
        budget = manual["Budget"](10_000)

        def use_up():
            assert budget.spent["u"] > 500  # both planners
            budget.spent["u"] = 10_000

        with pytest.raises(Stop):
            await self.resumed([budget], tmp_path, "card()", use_up)
        assert len(self.model.requests) == 1
