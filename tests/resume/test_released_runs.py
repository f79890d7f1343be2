"""Runs that the release stored must go on, and replay. Models are scripted.

If a test here fails, so would a user's stored run. Mend the library: do not write the samples again.
"""

import json
import re
import sqlite3
import sys
from contextlib import closing

import pytest

import planstream
from planstream import PlanstreamError, Store
from planstream.testing import ScriptedModel, replay
from tests.resume.scenarios import FILE, SAMPLES

# Those of planstream's exceptions that a call could fail with.
JOURNALLED = {
    "BrokenStream",
    "ContractError",
    "Denied",
    "JournalError",
    "LimitExceeded",
    "ModelError",
    "PlanError",
    "Refused",
    "RunFailed",
    "TooCostly",
    "ToolError",
    "WorkerDied",
}


# Today's rules read these otherwise, so they are not rerun as they went. `test_upgrades.py` has them.
READ_OTHERWISE = re.compile(
    r"retold-write|prose-question|bad-plan|(settled-)?doubt|three-rounds|quoted-plan|"
    r"out-of-replans|broken-streams"
)


def samples(*states):
    return [
        name for name, sample in SAMPLES.items() if sample.state in states and not READ_OTHERWISE.match(name)
    ]


def select(query, *values):
    with closing(sqlite3.connect(f"{FILE.as_uri()}?immutable=1", uri=True)) as connection:
        return connection.execute(query, values).fetchall()


def copy(run_id, store):
    """The tables are the release's too, so that any migration has to run."""
    if store.startswith("postgresql://"):
        import psycopg

        connection, mark = psycopg.connect(store), "%s"
    else:
        connection, mark = sqlite3.connect(store), "?"
        connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL")
    with closing(connection):
        for table, definition in select("SELECT name, sql FROM sqlite_master WHERE type = 'table'"):
            connection.execute(definition)
            only = () if table == "planstream_format" else (run_id,)
            for row in select(f"SELECT * FROM {table}{' WHERE run_id = ?' * len(only)}", *only):
                connection.execute(f"INSERT INTO {table} VALUES ({', '.join([mark] * len(row))})", row)
        connection.commit()


def entries(run_id, kind):
    groups = select("SELECT entries FROM planstream_entries WHERE run_id = ? ORDER BY number", run_id)
    return [entry for (group,) in groups for entry in json.loads(group) if entry["type"] == kind]


def journalled_errors(run_id):
    errors = [entry["error"] for entry in entries(run_id, "outcome") if "error" in entry]
    return sorted(error["class"] for error in errors if error["module"].startswith("planstream."))


def class_of(error):
    """The name of its class, if planstream has that class, in whatever module.

    An error whose class was not found comes back under the right name too, but as a plain `Exception`.
    """
    name = type(error).__name__
    if name in planstream.__all__:
        return name if isinstance(error, getattr(planstream, name)) else None
    homes = [kind.__module__ for kind in type(error).__mro__ if kind.__module__.startswith("planstream.")]
    return name if any(isinstance(error, getattr(sys.modules[home], name, ())) for home in homes) else None


def check_errors(run_id, result):
    """Each call that had failed with one of planstream's errors does so again."""
    found = [class_of(node.error) for node in result.nodes.values() if node.error]
    wanted = journalled_errors(run_id)
    assert [name for name in wanted if found.count(name) < wanted.count(name)] == []


def check_calls(run_id, result):
    """It has the calls of tools that it had, and no others, not even ones that were skipped."""
    recorded = entries(run_id, "trace")[-1]["trace"]["nodes"]
    assert {name: node.state for name, node in result.nodes.items() if node.kind == "tool"} == {
        name: node["state"] for name, node in recorded.items() if node["kind"] == "tool"
    }


def again(store, run_id, desk, model):
    return replay(store, run_id, SAMPLES[run_id].subject(desk, model))


@pytest.fixture
def sample(run_id, store):
    copy(run_id, store)
    assert [(run.run_id, run.state) for run in Store(store).runs()] == [(run_id, SAMPLES[run_id].state)]
    return SAMPLES[run_id]


@pytest.fixture
def desk(sample):
    with sample.desk() as desk:
        yield desk


def test_the_file_holds_every_sample_and_every_class_of_error():
    assert {run_id for (run_id,) in select("SELECT run_id FROM planstream_runs")} == set(SAMPLES)
    assert {name for run_id in SAMPLES for name in journalled_errors(run_id)} == JOURNALLED


@pytest.mark.parametrize("run_id", samples("paused", "interrupted"))
async def test_a_stopped_run_goes_on_and_repeats_nothing(store, run_id, sample, desk):
    model = ScriptedModel(sample.replies)
    if sample.decisions:
        waiting = await sample.run(desk, model, store, run_id=run_id)
        assert [request.node for request in waiting.pending] == list(sample.decisions)
        assert (desk.calls, model.requests) == ([], [])

    result = await sample.run(desk, model, store, run_id=run_id, decisions=sample.decisions)
    assert (result.output, desk.calls) == (sample.output, list(sample.calls))
    assert len(model.requests) == len(sample.replies)
    if sample.state == "paused":  # a call that was interrupted may count too
        assert result.usage.model_calls == len(sample.recorded) + len(sample.replies)
    check_errors(run_id, result)

    # Its journal is now part the release's, and part today's.
    assert (await again(store, run_id, desk, model)).output == sample.output
    assert (desk.calls, len(model.requests)) == (list(sample.calls), len(sample.replies))


@pytest.mark.parametrize("run_id", samples("done"))
async def test_a_finished_run_gives_its_output_and_calls_nothing(store, run_id, sample, desk):
    model = ScriptedModel([])
    replayed = await replay(store, run_id, sample.subject(desk, model))
    for result in (replayed, await sample.run(desk, model, store, run_id=run_id)):
        assert (result.output, desk.calls, model.requests) == (sample.output, [], [])
        assert result.usage.model_calls == len(sample.recorded)
        check_calls(run_id, result)
        check_errors(run_id, result)


@pytest.mark.parametrize("run_id", samples("failed"))
async def test_a_failed_run_replays_its_error_and_goes_on_once_the_cause_is_gone(store, run_id, sample, desk):
    model = ScriptedModel(sample.replies)
    with pytest.raises(PlanstreamError) as raised:
        await again(store, run_id, desk, model)
    assert (class_of(raised.value), desk.calls, model.requests) == (sample.error, [], []), raised.value
    check_calls(run_id, raised.value.result)
    check_errors(run_id, raised.value.result)

    if sample.output is not None:
        result = await sample.run(desk, model, store, run_id=run_id)
        assert (result.output, desk.calls, len(model.requests)) == (sample.output, [], len(sample.replies))
