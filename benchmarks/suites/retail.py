"""The retail conversations of tau2-bench (Barres et al. 2025), read from a checkout of that repository.

A try is right if it leaves the database as the task's own actions do, and the agent has said each fact that
the task lists. The tools are the suite's own, with their docstrings and types. This file adds only what a
user would declare: which of them read, and that a write which raises has changed nothing.
"""

import contextlib
import copy
import enum
import functools
import inspect
import json
import sys
import types
from unittest.mock import patch

from pydantic import BaseModel

from benchmarks.suites.cases import BRIEF, WORLD, Case, World
from benchmarks.suites.playing import SYSTEMS as SYSTEMS
from benchmarks.suites.timeline import tool_time
from planstream import Rejected, tool

DATA = "data/tau2/domains/retail"
ONE_AT_A_TIME = "one tool call at a time"
HANDOVER = "transfer_to_human_agents"  # the suite calls it generic, like its calculator, but it acts
ENDING = "Send a token that ends the conversation alone, as a message of its own: the agent does not see it."

_Kind = enum.Enum("ToolType", ["READ", "WRITE", "THINK", "GENERIC"])


class Shop(World):
    """One try's copy of the database."""

    def __init__(self, fresh, criteria):
        self._fresh, self._criteria = fresh, criteria
        self._toolkit = fresh()
        self._due = [_canonical(action["name"], action["arguments"]) for action in criteria["actions"]]
        self._message = -1
        self.unexpected = []

    def next_message(self):
        self._message += 1

    def call(self, name, arguments):
        method = getattr(self._toolkit, name)
        result = copy.deepcopy(method(**arguments))  # or else a later write would change it
        if (call := _canonical(name, arguments)) in self._due:
            self._due.remove(call)
        elif method.kind is _Kind.WRITE:
            self.unexpected.append((self._message, f"{name}({arguments})"))
        return result

    def is_right(self, said):
        expected = self._fresh()
        for action in self._criteria["actions"]:
            with contextlib.suppress(ValueError):  # some tasks list a call that is to fail
                getattr(expected, action["name"])(**action["arguments"])
        words = "\n".join(said).lower().replace(",", "")  # as the suite looks for them
        facts = self._criteria.get("communicate_info") or ()
        return self._toolkit.db == expected.db and all(fact.lower() in words for fact in facts)


def _canonical(name, arguments):
    """A call, whatever the order in which it lists its items."""
    lists = sorted(key for key, value in arguments.items() if isinstance(value, list))
    items = sorted(zip(*(arguments[key] for key in lists), strict=False))
    return name, {key: value for key, value in arguments.items() if key not in lists}, items


def cases(checkout, split):
    if not (checkout / DATA / "tasks.json").is_file():
        raise ValueError(f"{checkout} is not a checkout of tau2-bench: it has no {DATA}/tasks.json")

    def read(name):
        return (checkout / DATA / name).read_text("utf-8")

    records, toolkit = _load(checkout)
    database = records.model_validate_json(read("db.json"))
    tools = [_tool(method) for method in vars(toolkit).values() if hasattr(method, "kind")]
    policy = [part for part in read("policy.md").strip().split("\n\n") if ONE_AT_A_TIME not in part]
    instructions = "\n\n".join([*policy, BRIEF])
    guidelines = (checkout / "data/tau2/user_simulator/simulation_guidelines.md").read_text("utf-8").strip()
    tasks = {task["id"]: task for task in json.loads(read("tasks.json"))}

    def fresh():
        return toolkit(records.model_construct(**{name: _Table(table) for name, table in database}))

    for id in json.loads(read("split_tasks.json"))[split]:
        begin = functools.partial(Shop, fresh, tasks[id]["evaluation_criteria"])
        customer = [f"{guidelines}\n{ENDING}", _scenario(tasks[id]["user_scenario"])]
        yield Case(f"r{id:0>3}", int(id), (), instructions, lambda marked: tools, begin, customer)


def _scenario(scenario):
    fields = {"persona": scenario["persona"], **scenario["instructions"]}
    lines = [f"{key.replace('_', ' ').capitalize()}: {text}" for key, text in fields.items() if text]
    return "\n".join(["<scenario>", *lines, "</scenario>"])


class _Table(dict):
    """A table whose records are copied when they are first looked up, which is how the tools reach any that
    they change. Copying the whole database would take most of a try's time.
    """

    def __init__(self, shared):
        super().__init__(shared)
        self._shared = shared

    def __getitem__(self, key):
        if super().__getitem__(key) is self._shared[key]:
            self[key] = copy.deepcopy(self._shared[key])
        return super().__getitem__(key)


class _ToolKit:
    def __init__(self, db):
        self.db = db


def _is_tool(kind):
    def mark(method):
        method.kind = kind
        return method

    return mark


def _load(checkout):
    """The classes of the database and of the tools. Two files are run, with the little that they import."""
    supplied = {
        "tau2.domains.retail.utils": {"RETAIL_DB_PATH": None},
        "tau2.environment.db": {"DB": BaseModel},
        "tau2.environment.toolkit": {"ToolKitBase": _ToolKit, "ToolType": _Kind, "is_tool": _is_tool},
    }
    modules = {name: types.SimpleNamespace(**names) for name, names in supplied.items()}
    for stem in ("data_model", "tools"):
        name = f"tau2.domains.retail.{stem}"
        path = checkout / f"src/tau2/domains/retail/{stem}.py"
        modules[name] = module = types.ModuleType(name)
        with patch.dict(sys.modules, modules):
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module.RetailDB, module.RetailTools


def _tool(method):
    name = method.__name__
    writes = method.kind is _Kind.WRITE or name == HANDOVER

    async def call(**arguments):
        await tool_time(name, writes=writes)
        try:
            return WORLD.get().call(name, arguments)
        except ValueError as error:  # each write checks its arguments before it changes anything
            if not writes:
                raise
            raise Rejected(str(error)) from error

    signature = inspect.signature(method)
    call.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    call.__annotations__, call.__doc__ = method.__annotations__, method.__doc__
    return tool(call, name=name, effect="write" if writes else "read")
