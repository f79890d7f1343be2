"""Runs in journal format 3 must always open. Models are scripted.

`python -m tests.resume.test_format_3 FILE` wrote the sample. Never write it again with later code.
"""

import sys
from contextlib import suppress

import anyio
import pytest

from planstream import Agent, Done, Edited, ModelError, tool
from planstream.strategies import Compiler
from planstream.testing import ScriptedModel
from tests.resume.record_upgrades import shrink
from tests.resume.test_upgrades import copy
from tests.talk import plan

REFUND = plan("paid = refund(50)", "answer(paid)")


class Shop:
    def __init__(self, store):
        self.store, self.made = store, []

    async def ship(self, order: int) -> int:
        self.made.append(f"ship {order}")
        if order == 13:
            raise KeyboardInterrupt  # like a kill, this leaves no outcome
        return order

    def refund(self, amount: int) -> int:
        self.made.append(f"refund {amount}")
        return amount

    def run(self, name, *replies, decisions=None, **options):
        tools = [tool(self.ship, effect="write"), tool(self.refund, effect="write", approval=True)]
        agent = Agent(ScriptedModel(replies), tools, store=self.store, **options)
        return agent.run("Settle it.", run_id=name, decisions=decisions)


async def record(shop):
    await shop.run("done", plan("ship(1)", "refund(50)", "answer(50)"), approve=lambda _: True)
    await shop.run("paused", plan("ship(1)"), REFUND)
    with suppress(ModelError):
        await shop.run("edited", plan("ship(1)"), REFUND, approve=lambda _: Edited({"amount": 5}))
    await shop.run("handed over", plan("ship(1)"), "REPLAN", REFUND, strategy=Compiler(joiner_prompt="Read."))
    await shop.run("handed over", REFUND)
    await shop.run("killed", plan("ship(13)", "answer(ship(2))"))


@pytest.mark.parametrize(
    ("name", "replies", "decisions", "output", "made"),
    [
        ("done", [], None, "50", []),
        ("paused", [], {"paid": True}, "50", ["refund 50"]),
        ("edited", ["Refunded 5."], None, "Refunded 5.", []),
        ("handed over", [], {"paid": True}, "50", ["refund 50"]),
        ("killed", [], {"ship#1": Done(13)}, "2", ["ship 2"]),
    ],
)
async def test_a_sample_goes_on_with_just_the_writes_that_remain(
    store, name, replies, decisions, output, made
):
    copy("format-3.db", [name], store)
    result = await (shop := Shop(store)).run(name, *replies, decisions=decisions)
    assert (result.output, shop.made) == (output, made)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, BaseExceptionGroup):
        anyio.run(record, Shop(sys.argv[1]))
    shrink(sys.argv[1])
