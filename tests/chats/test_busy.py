"""A message that is sent while the chat is answering or paused. Models are scripted."""

import anyio
import pytest

from planstream import Agent, JournalError, LimitExceeded, Limits, tool
from planstream.models.protocol import text_of
from planstream.scheduler.stores import signals
from planstream.testing import ScriptedModel
from tests.conftest import new_store
from tests.stores import another_process, sql
from tests.talk import Bank, plan


class Desk:
    """A chat whose first message waits in a read until it is let go, and then pays."""

    def __init__(self, store, **options):
        self.bank, self.is_waiting, self.go = Bank(**options), anyio.Event(), anyio.Event()
        self.agent = Agent(
            ScriptedModel(self.reply), [*self.bank.tools, tool(self.wait, effect="read")], store=store
        )
        self._chat = None if store else self.agent.chat()
        self.outcomes = {}

    @property
    def chat(self):
        return self._chat or self.agent.chat("c")

    async def wait(self) -> int:
        self.is_waiting.set()
        await self.go.wait()
        return 5

    def reply(self, request):
        last = text_of(request.messages[-1])
        return plan("answer(pay(wait()))") if last == "Pay" else f"Heard {last}."

    async def send(self, text, **options):
        try:
            result = await self.chat.run(text, **options)
            self.outcomes[text] = "paused" if result.pending else result.output
        except JournalError as error:
            self.outcomes[text] = type(error).__name__

    async def until_steered(self):
        while not self._is_steered():
            await anyio.sleep(0.005)

    def _is_steered(self):
        return "<sent>" in str(self.chat.state["open"]["journal"])


@pytest.fixture(params=["sqlite", "postgres", "memory"])
def kept(request, tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "LISTEN_SECONDS", 0.01)
    return None if request.param == "memory" else new_store(request, tmp_path)


async def test_a_second_message_is_refused_even_if_the_first_ends_at_once(kept):
    desk = Desk(kept)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(desk.send, "Pay")
        await desk.is_waiting.wait()
        tasks.start_soon(desk.send, "Again")
        await anyio.sleep(0.05)
        desk.go.set()
    assert desk.outcomes == {"Pay": "5", "Again": "Busy"}


async def test_queued_messages_are_answered_in_order(kept):
    desk = Desk(kept)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(desk.send, "Pay")
        await desk.is_waiting.wait()
        for text in "abc":
            tasks.start_soon(lambda text=text: desk.send(text, if_busy="queue"))
            await anyio.wait_all_tasks_blocked()
        desk.go.set()
    assert [m["content"] for m in desk.chat.messages] == [
        "Pay",
        "5",
        "a",
        "Heard a.",
        "b",
        "Heard b.",
        "c",
        "Heard c.",
    ]


async def test_steering_stops_the_write_and_both_get_the_answer(kept):
    desk = Desk(kept)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(desk.send, "Pay")
        await desk.is_waiting.wait()
        tasks.start_soon(lambda: desk.send("Stop", if_busy="steer"))
        await desk.until_steered()
        desk.go.set()
    assert (desk.outcomes, desk.bank.paid) == ({"Pay": "Heard Stop.", "Stop": "Heard Stop."}, [])
    assert [m["content"] for m in desk.chat.messages] == ["Pay", "Stop", "Heard Stop."]


async def test_replacing_cancels_the_run(kept):
    desk = Desk(kept)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(desk.send, "Pay")
        await desk.is_waiting.wait()
        await desk.send("No", if_busy="replace")
    assert (desk.outcomes, desk.bank.paid) == ({"Pay": "Replaced", "No": "Heard No."}, [])
    assert not kept or sql(kept, "SELECT * FROM planstream_signals") == []


@pytest.mark.parametrize(
    ("if_busy", "outcome", "paid"),
    [
        ("refuse", "Busy", [5]),
        ("queue", "Heard No.", [5]),
        ("steer", "Heard No.", []),
        ("replace", "Heard No.", []),
    ],
)
async def test_a_message_during_a_pause(kept, if_busy, outcome, paid):
    desk = Desk(kept, approval=True)
    desk.go.set()
    await desk.send("Pay")
    (request,) = desk.chat.pending
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: desk.send("No", if_busy=if_busy))
        await anyio.sleep(0.05)
        while if_busy != "queue" and "No" not in desk.outcomes:
            await anyio.sleep(0.005)
        try:
            await desk.chat.resume({request.node: True})
        except JournalError:
            assert not paid
    assert (desk.outcomes["No"], desk.bank.paid, desk.chat.pending) == (outcome, paid, [])


@pytest.mark.parametrize("if_busy", ["queue", "steer", "replace"])
async def test_a_chat_that_is_free_just_answers(if_busy):
    assert (await Desk(None).chat.run("Hi", if_busy=if_busy)).output == "Heard Hi."


def test_a_queued_message_keeps_to_its_time(virtually):
    async def main():
        desk = Desk(None)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(desk.send, "Pay")
            await desk.is_waiting.wait()
            with pytest.raises(LimitExceeded, match="seconds=3"):
                await desk.chat.run("Hi", if_busy="queue", limits=Limits(seconds=3))
            desk.go.set()
        assert (await desk.chat.run("Hi")).output == "Heard Hi."

    virtually(main)


async def test_a_wrong_option_names_the_right_ones():
    with pytest.raises(ValueError, match="'refuse', 'queue', 'steer', 'replace'"):
        await Desk(None).chat.run("Hi", if_busy="wait")


SENDER = """
import sys
from planstream import Agent
from planstream.testing import ScriptedModel
chat = Agent(ScriptedModel(["From afar."]), store=sys.argv[1]).chat("c")
for line in sys.stdin:
    print(chat.run_sync("Stop", if_busy=line.strip()).output)
"""


async def test_another_process_steers_and_replaces(store):
    with another_process(SENDER, store) as other:
        for if_busy, mine, theirs in (
            ("steer", "Heard Stop.", "Heard Stop."),
            ("replace", "Replaced", "From afar."),
        ):
            desk = Desk(store)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(desk.send, "Pay")
                await desk.is_waiting.wait()
                print(if_busy, file=other.stdin, flush=True)
                if if_busy == "steer":
                    await desk.until_steered()
                    desk.go.set()
            assert (desk.outcomes["Pay"], other.stdout.readline().strip(), desk.bank.paid) == (
                mine,
                theirs,
                [],
            )


def test_a_message_that_was_cancelled_in_its_last_write_does_not_make_it_again(virtually):
    async def main():
        bank, reply = Bank(), plan("pay(5)", "answer('Paid.')")
        bank.seconds = 1
        chat = Agent(ScriptedModel([reply, reply, "It is paid."]), bank.tools).chat()
        with anyio.move_on_after(0.5):
            await chat.run("Pay")
        assert ((await chat.run("Pay")).output, bank.paid) == ("It is paid.", [5])

    virtually(main)
