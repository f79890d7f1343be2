"""Which results say that a write has failed. Models are scripted."""

import dataclasses
import enum
import json

import numpy
import pytest
from pydantic import BaseModel, create_model

from planstream import Agent, RunFailed, run_plan, tool
from planstream.testing import ScriptedModel
from planstream.workers.contracts.results import DeclaredResult, LearnedResult
from planstream.workers.returned_errors import error_in, is_echo
from tests.talk import plan

Status = enum.Enum("Status", {"FAILED": "failed"})


def forms_of(fields):
    kinds = {name: type(value) for name, value in fields.items()}
    classes = create_model("Reply", **kinds), dataclasses.make_dataclass("Reply", kinds.items())
    return [fields, json.dumps(fields, indent=1), *(kind(**fields) for kind in classes)]


FAILED = [{"ok": False}, {"ok": 0}, {"id": 7, "success": False}, {"status": "error"}, {"status": "FAILED"}]
FINE = [
    {"ok": True, "error": ""},
    {"success": None},
    {"status": "open"},
    {"status": 0},
    {"job": {"ok": False}},
]


@pytest.mark.parametrize(
    ("result", "stops"),
    [
        *((form, True) for fields in FAILED for form in forms_of(fields)),
        *((form, False) for fields in FINE for form in forms_of(fields)),
        *((each, True) for each in (False, numpy.False_, "false", "error: no", " ERROR - no", "Error")),
        *(
            (each, False)
            for each in (True, None, 0, "", "No error", "Errors: 0", "false start", '{"ok": fal')
        ),
        ({"status": Status.FAILED}, True),
        ({"ok": numpy.array([1, 0])}, False),
    ],
)
async def test_a_failure_that_a_write_returns_stops_the_next_write(result, stops):
    refunds = []
    tools = [
        tool(lambda: result, name="cancel", effect="write"),
        tool(lambda: refunds.append(1), name="refund", effect="write"),
    ]
    await Agent(ScriptedModel([plan("cancel()", "refund()", "join()"), "Done."]), tools).run("Cancel")
    assert refunds == ([] if stops else [1])


@pytest.mark.parametrize(
    ("arguments", "result", "echoes"),
    [
        ({"job": 7, "to": "failed"}, {"status": "failed"}, True),
        ({"to": Status.FAILED}, '{"status": "failed"}', True),
        ({"to": "failed"}, {"status": "error"}, False),
        ({"to": "failed"}, {"status": "failed", "error": "no such job"}, False),
        ({"to": "failed"}, {"status": "failed", "ok": False}, False),
        ({"dark": False}, False, True),
        ({"name": "dark", "value": False}, "false", True),
        ({"order": 7, "force": False}, False, False),
        ({"order": 0}, False, False),
        ({"dark": False}, {"ok": False}, False),
        ({"run": {"success": False}}, {"id": 1, "success": False}, True),
        ({"text": '{"ok": false, "error": "full"}'}, {"ok": False, "error": "full"}, True),
        ({"line": "ERROR disk full"}, "ERROR disk full (logged)", True),
        ({"level": "error", "line": "hello"}, "error: the log is closed", False),
    ],
)
def test_only_what_a_tool_was_given_is_an_echo(arguments, result, echoes):
    assert is_echo(error_in(result), arguments) == echoes


class Job(BaseModel):
    id: int = 0


class JobStatus(Job):
    status: str


@pytest.mark.parametrize(
    ("result", "returns", "expected"),
    [
        ({"id": 1, "status": "failed"}, JobStatus, JobStatus(id=1, status="failed")),
        ('{"id": 1, "status": "failed"}', Job, Job(id=1)),
        ({"id": 1, "ok": False}, Job, Job(id=1)),
        ("false", bool, False),
        (False, int, 0),
    ],
)
async def test_what_a_read_found_passes_its_contract(result, returns, expected):
    get = tool(lambda: result, name="get", returns=returns)
    _ = get.contract  # so that the read is made from a tool that already has one
    assert (await run_plan("answer(get())", [tool(get, effect="read")])).output == expected


@pytest.mark.parametrize("contract", [DeclaredResult, LearnedResult])
@pytest.mark.parametrize("hit", [{"status": "failed"}, "error.log"])
def test_the_one_hit_of_an_mcp_read_is_still_a_list(contract, hit):
    own = tool(lambda: None, name="find").contract
    assert contract("find", own, {"type": "array"}, in_blocks=True, is_read=True).check_result(hit) == [hit]


async def test_a_declared_result_does_not_hide_that_a_write_failed():
    with pytest.raises(RunFailed, match=r'ReturnedError: \{"ok":false}'):
        await run_plan("save()", [tool(lambda: {"ok": False}, name="save", effect="write", returns=Job)])


async def test_a_key_that_a_failure_quotes_is_hidden(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-0123456789abcdef")
    save = tool(lambda: {"ok": False, "why": f"{key} is revoked"}, name="save", effect="write")
    assert (await run_plan("answer(save().why)", [save])).output == "[redacted] is revoked"
