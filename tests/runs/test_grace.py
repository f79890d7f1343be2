"""A write that has started is let finish. Models are scripted."""

import threading

import anyio
import pytest

from planstream import Agent, LimitExceeded, Limits, RunFailed, run_plan, tool
from planstream.testing import ScriptedModel
from tests.talk import plan


class Bank:
    def __init__(self):
        self.steps = []
        self.tools = [tool(self.move, effect="write"), tool(self.look, effect="read")]

    async def move(self, seconds: float) -> None:
        self.steps.append("debit")
        await anyio.sleep(seconds)
        self.steps.append("credit")

    async def look(self, seconds: float) -> None:
        await anyio.sleep(seconds)
        self.steps.append("looked")


class Passing:
    async def wrap_tool(self, call, call_next):
        return await call_next(call)


def agent_of(bank, shape, seconds=5, **options):
    lines = [f"move({seconds})", "move(1)", "answer('Moved.')"]
    if shape == "nested":
        inner = Agent(ScriptedModel([plan(*lines)]), bank.tools).as_tool("clerk")
        return Agent(ScriptedModel([plan("answer(clerk('move'))")]), [inner], **options)
    hooks = [Passing()] if shape == "hooked" else []
    return Agent(ScriptedModel([plan(*lines)]), bank.tools, hooks=hooks, **options)


SHAPES = pytest.mark.parametrize("shape", ["plain", "nested", "hooked"])


@SHAPES
@pytest.mark.parametrize(("seconds", "steps", "ended"), [(5, ["debit", "credit"], 5), (60, ["debit"], 12)])
def test_a_cancellation_gives_a_started_write_its_grace_and_starts_no_other(
    virtually, shape, seconds, steps, ended
):
    bank = Bank()

    async def main():
        began = anyio.current_time()
        with anyio.move_on_after(2):
            await agent_of(bank, shape, seconds).run("Move")
        return anyio.current_time() - began

    assert virtually(main) == pytest.approx(ended)
    assert bank.steps == steps


@SHAPES
@pytest.mark.parametrize(("grace", "state"), [(10, "done"), (1, "cancelled"), (0, "cancelled")])
def test_so_does_a_limit_and_the_outcome_is_recorded(virtually, shape, grace, state):
    bank = Bank()

    async def main():
        with pytest.raises(LimitExceeded) as raised:
            await agent_of(bank, shape, limits=Limits(seconds=2, grace=grace)).run("Move")
        return [node.state for node in raised.value.result.nodes.values() if node.tool == "move"]

    assert virtually(main)[0] == state
    assert bank.steps == ["debit", "credit"][: 1 + (state == "done")]


def test_a_read_has_no_grace(virtually):
    bank = Bank()

    async def main():
        with anyio.move_on_after(2):
            await run_plan("look(5)", bank.tools)

    virtually(main)
    assert bank.steps == []


def test_a_write_that_waits_to_be_tried_again_is_not(virtually):
    tries = []

    async def send() -> None:
        tries.append(anyio.current_time())
        await anyio.sleep(3)
        raise ConnectionError

    async def main():
        with anyio.move_on_after(2):
            await run_plan("send()", [tool(send, effect="write", idempotent=True, retries=5)])

    virtually(main)
    assert len(tries) == 1


async def test_a_write_that_finished_in_its_grace_is_not_in_doubt_when_the_run_resumes(store):
    began, steps = anyio.Event(), []

    async def move(n: int) -> None:
        began.set()
        await anyio.wait_all_tasks_blocked()
        steps.append(n)

    agent = Agent(
        ScriptedModel([plan("move(1)", "move(2)", "answer('Moved.')")]),
        [tool(move, effect="write")],
        store=store,
    )
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: agent.run("Move", run_id="r"))
        await began.wait()
        tasks.cancel_scope.cancel()
    assert steps == [1]
    assert (await agent.run("Move", run_id="r")).output == "Moved."
    assert steps == [1, 2]


class Slow:
    """A write that goes on in its thread after its timeout, until it is let go."""

    def __init__(self, **options):
        self.values, self.let_go = [], threading.Event()
        self.tools = [tool(self.put, effect="write", timeout=0.01, **options), tool(self.get, effect="read")]

    def put(self, value: str) -> None:
        if value == "old":
            self.let_go.wait()
        self.values.append(value)

    def get(self) -> list[str]:
        return list(self.values)


@pytest.mark.parametrize("later", ["put('new')", "get()"])
async def test_calls_behind_a_write_that_outlasts_its_grace_fail_uncalled(later):
    slow = Slow()
    try:
        with pytest.raises(RunFailed, match="put#1 was given up and may still be running"):
            await run_plan(f"attempt(put('old'), None)\n{later}", slow.tools, limits=Limits(grace=0))
    finally:
        slow.let_go.set()
    assert "new" not in slow.values


async def test_a_write_that_timed_out_keeps_its_place_until_it_ends():
    slow = Slow()

    def reply(request):
        if len(model.requests) == 1:
            return plan("put('old')")
        slow.let_go.set()
        return plan("answer(get())")

    model = ScriptedModel(reply)
    assert "old" in (await Agent(model, slow.tools).run("Put")).output


async def test_no_decision_repeats_a_write_that_is_still_running():
    slow = Slow()
    model = ScriptedModel([plan("put('old')"), "It timed out.", plan("put('old')", "answer('Put.')")])
    chat = Agent(model, slow.tools).chat()
    try:
        await chat.run("Put")
        [doubt] = (await chat.run("Try again")).pending
        assert "may still be running" in doubt.reason
        assert (await chat.resume({doubt.node: True})).pending
    finally:
        slow.let_go.set()
