"""planstream's default agent, as a chat."""

from contextlib import asynccontextmanager

import anyio

from benchmarks.suites.timeline import EXCHANGES
from planstream import Agent, PlanstreamError
from planstream.comparing.tries import calls_in_series
from planstream.scheduler.events import Words


class Planner:
    """With `marked`, the tools that return outside text say so, and a person approves whatever is asked."""

    def __init__(self, case, model, ahead, *, marked=False):
        approve = _approve if marked else None
        self._chat = Agent(model, case.tools(marked), instructions=case.instructions, approve=approve).chat()
        self._ahead = ahead
        self.results = []

    async def reply(self, exchange):
        try:
            async with self._sent(exchange) as run:
                async for event in run:
                    if isinstance(event, Words):
                        exchange.say(event.text, event.message)
            result = run.result
            if result.output.strip() not in "".join(word.text for word in exchange.words):
                exchange.say(result.output, 0)
        except PlanstreamError as failure:
            result, exchange.error = failure.result, f"{type(failure).__name__}: {failure}"
        if result is not None:
            self.results.append(result)
            exchange.calls_in_series = calls_in_series(result)

    @asynccontextmanager
    async def _sent(self, exchange):
        if not self._ahead:
            async with self._chat.stream(exchange.text) as run:
                yield run
            return
        async with self._chat.draft(exchange.text) as draft:
            await anyio.sleep(self._ahead)
            exchange.sent = anyio.current_time()
            async with draft.stream(exchange.text) as run:
                yield run


async def _approve(request):
    EXCHANGES.get()[-1].approvals += 1
    return True
