"""Drives a run that has a store, until it ends or can only wait for a person."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

import anyio

from planstream.asking.notes import noted
from planstream.asking.requests import UNTRUSTED
from planstream.compiler.text import as_json, as_text, cut
from planstream.resume.doubts import Doubt
from planstream.resume.encoding import Unstorable, decode, encode
from planstream.resume.handover import HandedOver, handover_entry
from planstream.resume.header import FORMAT, check_same_run
from planstream.resume.interrupts import Interrupts, interrupt_entry
from planstream.resume.logs import Log
from planstream.resume.past import Past
from planstream.resume.recorder import Recorder
from planstream.resume.stored_trace import trace_entry
from planstream.runs.approval import Decision
from planstream.runs.host import ScopeHost
from planstream.runs.result import Result
from planstream.runs.start import result_of, run_to_end
from planstream.scheduler.errors import JournalError, PlanstreamError, describe
from planstream.scheduler.node import PENDING
from planstream.scheduler.stores.tables import Entry
from planstream.workers.frameworks.signals import Interrupted

Main = Callable[[], Awaitable[Any]]


async def run_stored(
    host: ScopeHost,
    main: Main,
    opened: AbstractAsyncContextManager[Log],
    header: Entry,
    decisions: Mapping[str, Decision],
    output_type: Any,
    doubts: Sequence[Doubt],
    label_for: Callable[[str], str],
    may_hand_over: bool,
) -> Result[Any]:
    """Raises `HandedOver` if the run is to be started again, from a handover in its journal."""
    header = {"type": "run", "format": FORMAT, **header}
    async with opened as journal:
        past = Past(journal.past, retry=True)
        if past.header:
            check_same_run(host.run_id, past.header, header)
        elif journal.past:
            raise JournalError(f"the store keeps a chat under {host.run_id!r}. Give this run another run_id.")
        recorder = Recorder(host, past, None if past.output else journal, doubts, label_for)
        recorder.divergence.check_tools("", host.workspace.catalog)
        recorder.decisions.take(host.run_id, decisions)
        interrupts = Interrupts(host, past, journal.past)
        if past.output:
            interrupts.give_up()  # or the node's next `interrupt` would get an answer that was this run's
            return await _finished(host, main, recorder, past.output, output_type)
        journal.on_error = host.budget.abort
        journal.add({"type": "resumed"} if past.header else header)
        recorder.divergence.outlines.note_named_in(host.workspace, header.get("plan") or "")

        divergence = recorder.divergence

        def when_idle() -> Result[Any] | bool:
            if recorder.run_out_a_timer() or recorder.go_on() or interrupts.give_up():
                return True
            if not (divergence.caught_up.settled or recorder.decisions.has_doubts):
                return result_of(host, _STUCK)
            requests = recorder.decisions.requests(host.driver.calls)
            return result_of(host, None, requests) if requests else False

        async def checked() -> Any:
            """The run does not end, well or badly, on a rerun that has gone another way."""
            try:
                output = await main()
            except PlanstreamError:
                if not host.budget.exceeded:
                    await recorder.catch_up()
                raise
            await recorder.catch_up()
            return output

        try:
            result = await _until(host, checked, when_idle)
        except Interrupted as error:
            journal.state = "paused"
            journal.add(interrupt_entry(host, past, error))
            await journal.flush(durable=True)
            raise
        except Exception as error:
            journal.state = "failed"
            causes = [call.name for call in host.driver.calls if call.error and call.error is error.__cause__]
            journal.add({"type": "failed", "causes": causes})
            journal.add(trace_entry(host, error=describe(error)))
            raise
        finally:
            if host.told:
                journal.add({"type": "told", "facts": host.told()})
        if result._output is _STUCK:
            if not may_hand_over:
                journal.state = "failed"
                raise divergence.went_astray()
            await journal.commit(handover_entry(host, past), durable=True)
            raise HandedOver
        journal.state = "paused" if result.pending else "done"
        journal.add(trace_entry(host, pending=result.pending))
        if not result.pending:
            journal.add(output_entry(result.output))
        try:
            await journal.flush(durable=True)
        except PlanstreamError as error:
            error.result = result
            raise
        return result


async def run_recorded(
    host: ScopeHost, main: Main, entries: list[Entry], doubts: Sequence[Doubt]
) -> Result[Any]:
    """Call nothing. Raises if the run asks for a call that was not recorded, or leaves out a write."""
    past = Past(entries, retry=False)
    recorder = Recorder(host, past, None, doubts)
    result = await _replayed(host, main, recorder)
    if result.output is _STUCK:
        waiting = (result.nodes[call.name] for call in recorder.held)
        node = next((node for node in waiting if node.state == PENDING), None)
        asked = f"{node.name}, {node.tool}({cut(as_json(node.args), 300)})" if node else "a decision"
        problem = f"it asks for {asked}, of which no result is stored"
    elif lost := sorted(
        (t for t in recorder.unreached if t.intent or "said" in (t.outcome or {})), key=lambda t: not t.intent
    ):
        problem = f"it no longer makes the {'write' if lost[0].intent else 'model call'} {lost[0].node}"
    else:
        return result
    error = JournalError(f"the replay of run {host.run_id!r} differs from its recording: {problem}.")
    error.result = result_of(host, None)
    raise error


_STUCK = object()


async def _replayed(host: ScopeHost, main: Main, recorder: Recorder) -> Result[Any]:
    return await _until(host, main, lambda: recorder.run_out_a_timer() or result_of(host, _STUCK))


async def _finished(
    host: ScopeHost, main: Main, recorder: Recorder, entry: Entry, output_type: Any
) -> Result[Any]:
    """The replay rebuilds its nodes, as far as it can with no call. The answer is the one that was given."""
    replayed = _STUCK
    with suppress(PlanstreamError):
        replayed = (await _replayed(host, main, recorder)).output
    try:
        if "unstorable" in entry:
            raise Unstorable(entry["unstorable"])
        output = decode(entry["value"], output_type)
    except Unstorable as what:
        if replayed is _STUCK:
            raise JournalError(f"run {host.run_id!r} has finished, but its answer held {what}.") from None
        output = replayed
    if host.task and (replayed is _STUCK or as_text(replayed) != as_text(output)):  # it went another way
        answer = {"role": "assistant", "content": as_text(output)}
        untrusted = {UNTRUSTED: True} if host.workspace.catalog.may_be_untrusted else {}
        host.messages = [*host.task.history, host.task.message(), noted(answer | untrusted, kind="turn")]
    return result_of(host, output)


async def _until(host: ScopeHost, main: Main, when_idle: Callable[[], Result[Any] | bool]) -> Result[Any]:
    """`when_idle` returns whether it has given the run more to do, or the result with which to stop it."""
    stopped: list[Result[Any]] = []
    stop = anyio.CancelScope()

    def on_idle() -> bool:
        if isinstance(outcome := not stopped and when_idle(), bool):
            return outcome
        stopped.append(outcome)
        host.driver.halt()
        stop.cancel()
        return False

    async def stoppable() -> Any:
        with stop:
            return await main()

    host.driver.on_idle = on_idle
    result = await run_to_end(host, stoppable)
    return stopped[0] if stopped else result


def output_entry(output: Any) -> Entry:
    try:
        return {"type": "output", "value": encode(output)}
    except Unstorable as what:
        return {"type": "output", "unstorable": str(what)}
