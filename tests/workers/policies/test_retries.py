"""Writes that a service turns away with a 429. Models are scripted."""

import pytest

from planstream import Agent, Recipe, Rejected, run_plan, tool
from planstream.testing import ScriptedModel
from planstream.workers.policies.http_errors import retry_after, status_of
from tests.clocked import result_of
from tests.talk import plan
from tests.workers.policies.test_options import HttpError, scripted

BUSY, DONE, LATE = (0, HttpError(429, **{"Retry-After": "7"})), (0, "ok"), (0, TimeoutError())


@pytest.mark.parametrize("options", [{}, {"effect": "write"}, {"effect": "write", "idempotent": True}])
def test_a_write_is_tried_again_when_the_service_said_to(virtually, options):
    flaky, tries = scripted(BUSY, BUSY, DONE, retries=2, **options)
    assert result_of(virtually, "answer(flaky())", tools=[flaky]).output == "ok"
    assert [int(each.at - tries[0].at) for each in tries] == [0, 7, 14]


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize(("seconds", "count"), [(7, 3), (86400, 1)])
def test_a_write_that_only_got_429s_is_rejected_with_their_status(virtually, idempotent, seconds, count):
    busy = HttpError(429, **{"Retry-After": str(seconds)})
    flaky, tries = scripted((0, busy), effect="write", retries=2, idempotent=idempotent)
    error = result_of(virtually, "flaky()", tools=[flaky]).error.__cause__
    assert isinstance(error, Rejected)
    assert (status_of(error), retry_after(error), error.__cause__, len(tries)) == (429, seconds, busy, count)


def repair(virtually, tools, step):
    """Have a model write one step twice. Returns what it was told after the first time."""
    model = ScriptedModel([plan(step), plan(step), "Done."])
    virtually(lambda: Agent(model, tools).run("task"))
    return model.requests[1].messages[-1]["content"]


@pytest.mark.parametrize(
    ("outcomes", "options", "count", "told"),
    [
        ([BUSY, BUSY], {"retries": 1}, 3, "changed nothing"),
        ([BUSY, (0, Rejected("no"))], {"retries": 5}, 3, "changed nothing"),
        ([BUSY], {}, 1, "may have taken effect"),
        ([BUSY, LATE], {"retries": 5}, 2, "may have taken effect"),
        ([LATE, BUSY], {"retries": 1, "idempotent": True}, 3, "may have taken effect"),
        ([LATE, (0, Rejected("no"))], {"retries": 1, "idempotent": True}, 3, "may have taken effect"),
    ],
)
def test_a_write_changed_nothing_only_if_no_try_did(virtually, outcomes, options, count, told):
    flaky, tries = scripted(*outcomes, DONE, effect="write", **options)
    assert told in repair(virtually, [flaky], "flaky()")
    assert len(tries) == count


def test_a_429_inside_a_recipe_says_nothing_of_the_recipe(virtually):
    flaky, tries = scripted(DONE, BUSY, effect="write", retries=1)
    both = Recipe("def both():\n    flaky(1)\n    flaky(2)\n").as_tool([flaky], retries=3)
    error = result_of(virtually, "both()", tools=[both]).error.__cause__
    assert (isinstance(error, Rejected), len(tries)) == (False, 3)


@pytest.mark.parametrize(("idempotent", "count"), [(False, 1), (True, 2)])
def test_a_429_that_an_agent_raises_after_its_write_is_not_rejected(virtually, idempotent, count):
    flaky, started = scripted(DONE, effect="write")[0], []

    async def write_and_fail(scope, task):
        started.append(await scope.call("flaky"))
        raise BUSY[1]

    inner = Agent(ScriptedModel([]), [flaky], strategy=write_and_fail)
    tools = [inner.as_tool("inner", retries=1, idempotent=idempotent)]
    assert result_of(virtually, "inner('go')", tools=tools).error.__cause__ is BUSY[1]
    assert len(started) == count


async def test_a_resumed_run_still_knows_that_the_write_changed_nothing(tmp_path):
    flaky, tries = scripted(
        *[(0, HttpError(429, **{"Retry-After": "0"}))] * 2, DONE, effect="write", retries=1
    )
    tools = [flaky, tool(lambda: "yes", name="ask", effect="write", approval=True)]
    text = "try:\n    flaky()\nexcept Exception:\n    a = ask()\n    answer(flaky())"
    options = {"store": tmp_path / "runs.db", "run_id": "r"}
    assert (await run_plan(text, tools, **options)).pending
    assert (await run_plan(text, tools, decisions={"a": True}, **options)).output == "ok"
    assert len(tries) == 3
