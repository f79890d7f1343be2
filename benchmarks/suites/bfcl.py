"""The first 60 conversations of BFCL's `multi_turn_base` (Patil et al. 2025), scored by its own checker.

The tools keep the suite's descriptions and schemas. The checker makes each message's calls again, and
compares the state and the results with those of its own solution. It takes the calls as Python source, which
is written here from checked JSON arguments with `repr`, so a model's text can only ever be a literal in it.
"""

import copy
import functools
import importlib
import itertools
import json
from importlib.resources import files

from bfcl_eval.constants.executable_backend_config import (
    CLASS_FILE_PATH_MAPPING,
    MULTI_TURN_FUNC_DOC_FILE_MAPPING,
    STATELESS_CLASSES,
)
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import multi_turn_checker

from benchmarks.suites.cases import BRIEF, WORLD, Case, World
from benchmarks.suites.playing import SYSTEMS as SYSTEMS
from benchmarks.suites.timeline import tool_time
from planstream import Rejected, Tool

CONVERSATIONS = 60
QUESTIONS = "BFCL_v4_multi_turn_base.json"

WRITES = {
    *("cd", "cp", "echo", "mkdir", "mv", "rm", "rmdir", "touch"),
    *("add_contact", "delete_message", "message_login", "send_message"),
    *("authenticate_twitter", "comment", "follow_user", "mention", "post_tweet", "retweet", "unfollow_user"),
    *("close_ticket", "create_ticket", "edit_ticket", "logout", "resolve_ticket", "ticket_login"),
    *("activateParkingBrake", "adjustClimateControl", "fillFuelTank", "lockDoors", "pressBrakePedal"),
    *("releaseBrakePedal", "setCruiseControl", "setHeadlights", "set_navigation", "startEngine"),
}
REPEATABLE = {"cd"}
# The suite describes each of these results as an object with one field, and the tool returns just that field.
NOT_WRAPPED = {
    "get_tweet_comments",
    "get_user_tweets",
    "search_tweets",
    "check_tire_pressure",
    "displayCarStatus",
}

_checks = itertools.count()


class Instances(World):
    """One try's instances of a conversation's classes, with the calls that were made for each message."""

    def __init__(self, entry, solution):
        self._entry, self._solution = entry, solution
        self._instances = {}
        for name in entry["involved_classes"]:
            instance = getattr(importlib.import_module(CLASS_FILE_PATH_MAPPING[name]), name)()
            if name not in STATELESS_CLASSES:
                instance._load_scenario(copy.deepcopy(entry["initial_config"].get(name, {})))
            self._instances[name] = instance
        self._calls = []

    def call(self, kind, name, arguments):
        self._calls[-1].append(f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})")
        result = getattr(self._instances[kind], name)(**arguments)
        return json.loads(json.dumps(result, default=float))  # some numbers are of mpmath or decimal

    def next_message(self):
        self._calls.append([])

    def is_right(self, said):
        steps = [[calls] if calls else [] for calls in self._calls]
        # The checker keeps its instances for good under the model's name, so each check needs a new one.
        name = f"check{next(_checks)}"
        return multi_turn_checker(steps, self._solution, self._entry, "multi_turn_base", name)["valid"]


def cases():
    solutions = {line["id"]: line["ground_truth"] for line in _lines(f"possible_answer/{QUESTIONS}")}
    for number, entry in enumerate(_lines(QUESTIONS)[:CONVERSATIONS]):
        messages = [message["content"] for (message,) in entry["question"]]
        tools = [tool for kind in sorted(entry["involved_classes"]) for tool in _tools(kind)]
        begin = functools.partial(Instances, entry, solutions[entry["id"]])
        yield Case(f"c{number:02}", number, messages, BRIEF, lambda marked, tools=tools: tools, begin)


def _lines(name):
    return [json.loads(line) for line in (files("bfcl_eval") / "data" / name).read_text("utf-8").splitlines()]


@functools.cache
def _tools(kind):
    return [
        _tool(kind, doc) for doc in _lines(f"multi_turn_func_doc/{MULTI_TURN_FUNC_DOC_FILE_MAPPING[kind]}")
    ]


def _tool(kind, doc):
    name = doc["name"]

    async def call(**arguments):
        await tool_time(name, writes=name in WRITES)
        return WORLD.get().call(kind, name, arguments)

    options = {"effect": "write", "repeatable": name in REPEATABLE} if name in WRITES else {"effect": "read"}
    return Tool.from_schema(
        name, doc["description"], doc["parameters"], call, returns=_result(doc), fails_if=_rejected, **options
    )


def _rejected(result):
    """These tools return their errors, and do so before they change anything."""
    if isinstance(result, dict) and result.get("error"):
        raise Rejected(str(result["error"]))
    return False


def _result(doc):
    """The schema of a result: open, so that no field is dropped, and mended where the suite errs."""
    name, schema = doc["name"], copy.deepcopy(doc["response"])
    if name in NOT_WRAPPED:
        (schema,) = schema["properties"].values()
    if name == "send_message":
        schema["properties"]["message_id"] |= {"type": "dict", "properties": {"new_id": {"type": "integer"}}}
    if name in ("get_ticket", "get_user_tickets"):  # tickets that are there from the start may be of any form
        schema["properties"] = {key: {**field, "type": "any"} for key, field in schema["properties"].items()}
    if name == "get_user_tickets":
        schema = {"type": "array", "items": schema}
    if name in ("mkdir", "touch"):
        return {"type": "null"}
    return {"anyOf": [_opened(schema), {"type": "null"}]} if name == "echo" else _opened(schema)


def _opened(schema):
    if "items" in schema:
        return {**schema, "items": _opened(schema["items"])}
    if "properties" not in schema:
        return schema
    fields = {key: _opened(field) for key, field in schema["properties"].items()}
    return {**schema, "properties": fields, "additionalProperties": True}
