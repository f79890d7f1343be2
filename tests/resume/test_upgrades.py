"""What two releases stored must open whole. Models are scripted.

Later code may rerun a stored run as it went, or hand it to the model with a list of what was done. So these
tests look only at the world: which writes are made, and what a person is asked. If one fails, so would a
user's stored run. Mend the library: do not write the samples again.
"""

import dataclasses
import functools
import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from planstream import Done, PlanstreamError, Store
from planstream.testing import ScriptedModel
from tests.conftest import new_store
from tests.resume import scenarios
from tests.resume.upgrades import (
    ANSWER,
    CARRIER_ERROR,
    CHATS,
    CLOSED,
    ONLY_IN_FORMAT_1,
    REASON,
    SAMPLES,
    SHIP_13,
    SHIPPED_BEFORE,
    TASK,
    Desk,
    decisions_of,
    natively,
    receipt,
    runs_of,
    tagged,
)
from tests.stores import connect, is_postgres

on_sqlite = pytest.mark.parametrize("store", ["sqlite"], indirect=True)
STOPPED = ("paused", "failed", "interrupted")

# The samples in released-runs-2.db, and the parameters of their write tools.
RELEASED = {run_id: sample for run_id, sample in scenarios.SAMPLES.items() if run_id not in ONLY_IN_FORMAT_1}
PARAMETERS = {
    "add_note": ["text"],
    "ship": ["order_id"],
    "refund": ["order_id", "amount"],
    "reserve": ["sku"],
}


def select(file, query, *values):
    uri = Path(__file__).with_name(file).as_uri()
    with closing(sqlite3.connect(f"{uri}?immutable=1", uri=True)) as connection:
        return connection.execute(query, values).fetchall()


def copy(file, run_ids, store):
    """The tables are the release's too, so that any migration has to run."""
    mark = "%s" if is_postgres(store) else "?"
    with closing(connect(store)) as connection:
        if not is_postgres(store):
            connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL")
        connection.execute("BEGIN")
        for table, definition in select(file, "SELECT name, sql FROM sqlite_master WHERE type = 'table'"):
            connection.execute(definition)
            for row in select(file, f"SELECT * FROM {table}"):
                if table == "planstream_format" or row[0] in run_ids:
                    connection.execute(f"INSERT INTO {table} VALUES ({', '.join([mark] * len(row))})", row)
        connection.execute("COMMIT")


def call_of(write):
    return f"{write[0]}({', '.join(map(repr, write[1:]))})"


def arguments_of(write):
    return dict(zip(("order", "amount"), write[1:], strict=False))


def model_for(sample, writes, *, forgetful=False):
    """A scripted model that is to get these writes made, and knows only what each request tells it.

    It leaves out a write whose receipt, error or denial it is shown, and one that it has tried in vain by
    putting it first in an earlier reply. A forgetful model's first plan has the writes that were made, too.
    """

    def reply(request):
        text = json.dumps(list(request.messages))
        forgets = forgetful and "first_" not in text

        def is_settled(write):
            outcome = CARRIER_ERROR if write == SHIP_13 else rf"\b{receipt(write)}\b"
            is_made = re.search(outcome, text) and not forgets
            return is_made or (write == sample.denied and REASON in text) or f"first_{receipt(write)}" in text

        left = [write for write in dict.fromkeys(writes) if not is_settled(write)]
        names = [f"{'then' if index else 'first'}_{receipt(write)}" for index, write in enumerate(left)]
        if left and request.tools:
            return [dataclasses.replace(natively(left[0][0], **arguments_of(left[0])), id=names[0])]
        if "balance" not in str(request.messages[0]):  # it has no tools to plan with
            return "REPLAN: there is more to do." if left and sample.agent == "roles" else ANSWER
        if left or sample.agent == "roles":
            steps = [f"{name} = {call_of(write)}" for name, write in zip(names, left, strict=True)]
            return tagged("\n".join([*steps, f"answer(str([{', '.join(names)}]))"]))
        return ANSWER

    return ScriptedModel(reply)


class Upgraded:
    """A sample's agent as today's code makes it, in the world that the release left."""

    def __init__(self, name, store, *, forgetful=False):
        self.sample = sample = SAMPLES[name]
        self.desk = Desk(sample.made)
        writes = [*sample.made, *filter(None, [sample.denied]), *sample.rest]
        self.models = model_for(sample, writes, forgetful=forgetful), model_for(sample, sample.inner)
        self.agent = sample.agent_of(self.desk.tools(sample.marks_now or sample.marks), *self.models, store)

    @property
    def spent(self):
        return list(self.desk.calls), [len(model.requests) for model in self.models]

    async def finish(self, result, resume):
        """A person is asked about nothing but the write in doubt, and all that remained is made once."""
        if result.pending:
            [request], doubt = result.pending, self.sample.doubt
            assert doubt, f"it asks about {request}"
            assert (request.kind, request.tool, request.args) == ("doubt", doubt[0], arguments_of(doubt))
            result = await resume(decisions={request.node: Done(receipt(doubt))})
        assert not result.pending
        assert sorted(self.desk.writes) == sorted(self.sample.rest)
        return result


def runs(wanted):
    return pytest.mark.parametrize(
        ("version", "name"),
        [
            (version, name)
            for version in (1, 2)
            for name, sample in runs_of(version).items()
            if wanted(sample)
        ],
    )


def open_run(version, name, store, **options):
    copy(f"upgrades-{version}.db", [name], store)
    upgraded = Upgraded(name, store, **options)
    return upgraded, functools.partial(upgraded.agent.run, TASK, run_id=name)


@pytest.mark.parametrize(
    ("file", "samples"),
    [
        ("upgrades-1.db", runs_of(1)),
        ("upgrades-2.db", runs_of(2)),
        ("released-runs-2.db", RELEASED),
    ],
)
def test_each_file_holds_its_samples(file, samples):
    rows = select(file, "SELECT run_id, state FROM planstream_runs WHERE run_id NOT GLOB '*[:/]*'")
    states = {run_id: "interrupted" if state == "running" else state for run_id, state in rows}
    assert states == {name: sample.state for name, sample in samples.items()}


@pytest.mark.parametrize("version", [1, 2])
async def test_a_finished_run_gives_its_output_and_calls_nothing(store, version):
    names = [name for name, sample in runs_of(version).items() if sample.state == "done"]
    copy(f"upgrades-{version}.db", names, store)
    for name in names:
        upgraded = Upgraded(name, store)
        result = await upgraded.agent.run(TASK, run_id=name)
        assert (result.output, upgraded.spent) == (ANSWER, ([], [0, 0])), name


@runs(lambda sample: sample.state in STOPPED)
async def test_a_stopped_run_makes_the_writes_that_remain_and_no_other(store, version, name):
    upgraded, run = open_run(version, name, store)
    result = await upgraded.finish(await run(decisions=decisions_of(upgraded.sample.decisions)), run)

    # Its journal is now part the release's, and part today's.
    spent = upgraded.spent
    assert ((await run()).output, upgraded.spent) == (result.output, spent)


@on_sqlite
@runs(lambda sample: sample.state in STOPPED and sample.agent != "native")
async def test_a_model_that_forgets_the_writes_cannot_make_them_again(store, version, name):
    upgraded, run = open_run(version, name, store, forgetful=True)
    await upgraded.finish(await run(decisions=decisions_of(upgraded.sample.decisions)), run)


@on_sqlite
@runs(lambda sample: sample.state == "paused" and list(sample.decisions.values()) == [True])
async def test_a_paused_run_asks_again_before_it_writes(store, version, name):
    upgraded, run = open_run(version, name, store)
    [request], wanted = (await run()).pending, upgraded.sample.rest[0]
    assert (request.tool, request.args, upgraded.desk.writes) == (wanted[0], arguments_of(wanted), [])
    await upgraded.finish(await run(decisions={request.node: True}), run)


@pytest.fixture(params=["sqlite", "postgres", "state"])
def kept_in(request, tmp_path):
    """A store, or None for a chat that its caller keeps as JSON."""
    return None if request.param == "state" else new_store(request, tmp_path)


def open_chat(name, store):
    upgraded = Upgraded(name, store)
    if store is None:
        states = json.loads(Path(__file__).with_name("upgrades-2.json").read_text("utf-8"))
        return upgraded, upgraded.agent.chat(state=states[name])
    copy("upgrades-2.db", [f"chat:{name}", f"{name}/0", f"{name}/1", f"{name}/last"], store)
    return upgraded, upgraded.agent.chat(name)


async def check_it_is_whole(upgraded, chat, store):
    """Opened afresh, the chat has its messages and its variables, and takes a next message."""
    chat = upgraded.agent.chat(chat.name) if store else upgraded.agent.chat(state=chat.state)
    first, second = CLOSED
    said = [message["content"] for message in chat.messages]
    assert said[:5] == [first, "You owe 54.", second, "It is on its way.", TASK]
    assert not chat.unfinished

    model, spent = ScriptedModel([tagged('answer(f"{owed} {parcel}")')]), upgraded.spent
    result = await chat.run("Remind me.", model=model)
    assert (result.output, upgraded.spent) == (f"54 {receipt(SHIPPED_BEFORE)}", spent)
    assert [text for text in (first, second, TASK) if text not in str(model.requests[0].messages)] == []
    assert [message["content"] for message in chat.messages] == [*said, "Remind me.", result.output]


@pytest.mark.parametrize("name", CHATS)
async def test_a_chat_finishes_its_last_message_and_goes_on(kept_in, name):
    upgraded, chat = open_chat(name, kept_in)
    assert chat.unfinished == (upgraded.sample.state in STOPPED)
    if chat.unfinished:
        await upgraded.finish(await chat.resume(decisions_of(upgraded.sample.decisions)), chat.resume)
    await check_it_is_whole(upgraded, chat, kept_in)


@pytest.mark.parametrize("name", [name for name in CHATS if SAMPLES[name].state in ("failed", "interrupted")])
async def test_a_chat_that_abandons_its_last_message_tells_the_model_of_its_writes(kept_in, name):
    upgraded, chat = open_chat(name, kept_in)
    await upgraded.finish(await chat.run("Please go on."), chat.resume)
    await check_it_is_whole(upgraded, chat, kept_in)


FILES = {"released-runs.db": scenarios.SAMPLES, "released-runs-2.db": RELEASED}


def released(file, *states):
    return [run_id for run_id, sample in FILES[file].items() if sample.state in states]


def writes_in(calls):
    return [call for call in calls if call[0] in PARAMETERS]


@pytest.mark.parametrize("file", FILES)
async def test_a_finished_run_of_any_strategy_gives_its_output_and_calls_nothing(store, file):
    copy(file, released(file, "done"), store)
    for run_id in released(file, "done"):
        sample, model = FILES[file][run_id], ScriptedModel([])
        with sample.desk() as desk:
            result = await sample.run(desk, model, store, run_id=run_id)
        assert (result.output, desk.calls, model.requests) == (sample.output, [], []), run_id


@on_sqlite
@pytest.mark.parametrize(("file", "run_id"), [(f, run_id) for f in FILES for run_id in released(f, *STOPPED)])
async def test_a_stopped_run_of_any_strategy_makes_the_writes_that_remain_and_no_other(store, file, run_id):
    copy(file, [run_id], store)
    sample = FILES[file][run_id]
    replies = iter(sample.replies)

    def reply(request):
        """These tools give no receipts, so this model looks at the desk to see what remains."""
        left = [call for call in sample.calls if call not in desk.calls]
        if left and request.tools:
            name, *values = left[0]
            return [natively(name, **dict(zip(PARAMETERS[name], values, strict=True)))]
        return tagged("\n".join([*map(call_of, left), "join()"])) if left else next(replies, scenarios.ANSWER)

    with sample.desk() as desk:
        if sample.output is None:  # it can only fail again, as it did or for want of a reply
            with pytest.raises(PlanstreamError) as raised:
                await sample.run(desk, ScriptedModel([]), store, run_id=run_id)
            assert type(raised.value).__name__ in (sample.error, "ModelError"), raised.value
        else:
            await sample.run(desk, ScriptedModel(reply), store, run_id=run_id, decisions=sample.decisions)
            assert [run.state for run in Store(store).runs()] == ["done"]
    assert writes_in(desk.calls) == list(sample.calls)
