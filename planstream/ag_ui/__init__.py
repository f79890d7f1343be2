"""Serves a `Chat` to any front end that speaks AG-UI, the Agent-User Interaction protocol.

The chat on the server is the record of the conversation. A request goes one way:

    reading   takes its message, answers, tools and context
    steps     decides whether it sends a message, takes some back, or goes on with one
    jobs      does that in a task which outlives the connection
    facts     turns the run's events into what any client may know, with no secret in it
    history   gives the same for a message that has ended
    client    tells one client the facts that it lacks

This needs the `ag-ui` extra.
"""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, Unpack, get_args

from ag_ui import core as ag
from ag_ui.encoder import EventEncoder

from planstream.ag_ui import history
from planstream.ag_ui.client import Client
from planstream.ag_ui.facts import Ending, failure
from planstream.ag_ui.jobs import Job, Served, shutdown
from planstream.ag_ui.reading import Request
from planstream.ag_ui.steps import agent_before, needs_whole, steps_of
from planstream.chats.chat import Chat
from planstream.chats.sending import IfBusy
from planstream.runs.start import Settings, check_settings
from planstream.scheduler.secrets import Redactor
from planstream.workers.threads import on_thread

__all__ = ["shutdown", "stream"]


async def stream(
    chat: Chat[Any],
    request: ag.RunAgentInput | Mapping[str, Any],
    *,
    deps: Any = None,
    if_busy: IfBusy = "refuse",
    **settings: Unpack[Settings],
) -> AsyncGenerator[str, None]:
    """The body of a `text/event-stream` response to one AG-UI request. If it is closed, the run goes on.

    Args:
        chat: The conversation. Name it by the user whom you have authenticated, as well as by the thread.
        deps: As for `Chat.run`. So are `if_busy`, `instructions`, `tools`, `model` and `limits`.
    """
    check_settings(settings)
    if if_busy not in get_args(IfBusy):
        raise ValueError(f"if_busy must be one of {get_args(IfBusy)}, not {if_busy!r:.60}")
    asked, encode = Request(ag.RunAgentInput.model_validate(request)), EventEncoder().encode
    async with aclosing(_events(Served(chat, deps, if_busy, settings), asked)) as events:
        async for event in events:
            yield encode(event)


async def _events(served: Served, request: Request) -> AsyncGenerator[ag.BaseEvent, None]:
    client, ending = Client(request), Ending()
    yield client.start()
    try:
        if request.option("cancel"):
            await served.chat.cancel(deps=served.deps, **served.settings)
            ending, steps = Ending(is_cancelled=True), []
        else:
            state = await served.read()
            if needs_whole(request, state):
                state = await served.read(whole=True)
            steps = steps_of(request, state)
            client.agent = agent_before(steps, state) or served.chat._home.first.name
            if request.is_blank:
                messages = await on_thread(lambda: history.snapshot(served.chat._keeper.store, state))
                yield client.catch_up(messages, state)
        for step in steps:
            job = await Job.for_step(served, step)
            with job.followed():
                for event in client.begin(job.run_id):
                    yield event
                read = 0
                while facts := await job.after(read):
                    read += len(facts)
                    for event in (event for fact in facts for event in client.tell(fact)):
                        yield event
            ending = job.ending
            for event in client.answer(job.run_id, ending):
                yield event
            if ending.error or ending.pending:
                break
    except Exception as error:
        ending = failure(error, Redactor())
    for event in client.end(ending):
        yield event
