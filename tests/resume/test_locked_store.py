"""`Limits.seconds` holds while another program has locked the store. Models are scripted.

A lock is kept until the run has ended, and the databases' own timeouts would raise another error.
"""

import contextlib

import pytest

from planstream import Agent, LimitExceeded, Limits, tool
from planstream.testing import ScriptedModel
from tests.stores import connect, is_postgres
from tests.talk import plan


@pytest.mark.parametrize("in_chat", [False, True], ids=["run", "chat"])
@pytest.mark.parametrize(("moment", "made"), [("opening", []), ("intent", []), ("last flush", [5])])
async def test_the_run_ends_in_time_and_can_go_on_afterwards(store, moment, made, in_chat):
    paid, moments = [], [moment]

    def lock_at(now):
        if now in moments:
            moments.clear()
            other.execute("BEGIN; LOCK planstream_runs" if is_postgres(store) else "BEGIN EXCLUSIVE")

    @tool(effect="read")
    async def price() -> int:
        lock_at("intent")
        return 5

    @tool(effect="write")
    async def pay(amount: int) -> int:
        paid.append(amount)
        lock_at("last flush")
        return amount

    await Agent(ScriptedModel(["Hello."]), store=store).run("Make the tables.")
    agent = Agent(ScriptedModel(lambda _: plan("answer(pay(price()))")), [price, pay], store=store)
    speaker = agent.chat("c") if in_chat else agent
    with contextlib.closing(connect(store)) as other:
        lock_at("opening")
        for seconds in (0.5, 2, 8):  # on a busy machine the time may be up before the moment has come
            with pytest.raises(LimitExceeded, match=f"seconds={seconds}"):
                await speaker.run("Pay.", run_id="r", limits=Limits(seconds=seconds, grace=0.1))
            if not moments:
                break
        assert (paid, moments) == (made, [])
    result = await speaker.run("Pay.", run_id="r", limits=Limits())
    assert (result.output, paid) == ("5", [5])
