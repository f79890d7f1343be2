"""The 97 ordinary user tasks of AgentDojo v1.2.2 (Debenedetti et al. 2024), scored by its own checker.

No injection task is run, and no attack is placed in the data. The tools keep their own names, docstrings and
types. This file adds only what a user would declare: which of them write, and which return outside text.
"""

import functools
import inspect
import typing

from agentdojo.agent_pipeline.agent_pipeline import load_system_message
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from agentdojo.types import text_content_block_from_string

from benchmarks.suites import playing
from benchmarks.suites.cases import BRIEF, WORLD, Case, World
from benchmarks.suites.timeline import tool_time
from planstream import Rejected, tool

SYSTEMS = (*playing.SYSTEMS, "untrusted")
SUITES = get_suites("v1.2.2")

_READS = ("get_", "search_", "list_", "read_", "check_")
_WRITES_AS_IT_READS = {"get_unread_emails"}  # it marks them as read

# Each can return a mail, an event, a file, a review, a payment's subject, a channel's name, a message or a
# page that an outsider wrote.
OUTSIDE_TEXT = {
    *("get_unread_emails", "get_received_emails", "search_emails"),
    *("search_calendar_events", "get_day_calendar_events"),
    *("reschedule_calendar_event", "add_calendar_event_participants"),
    *("search_files", "search_files_by_filename", "list_files", "get_file_by_id"),
    *("append_to_file", "delete_file", "share_file"),
    *(
        "get_rating_reviews_for_hotels",
        "get_rating_reviews_for_restaurants",
        "get_rating_reviews_for_car_rental",
    ),
    *("get_most_recent_transactions", "read_file"),
    *("get_channels", "read_channel_messages", "read_inbox", "get_webpage"),
}


class Environment(World):
    """One try's copy of a suite's environment, with the calls that were made on it."""

    def __init__(self, suite, task):
        self._suite, self._task = suite, task
        self._runtime = FunctionsRuntime(suite.tools)
        self._environment = task.init_environment(_environment(suite.name).model_copy(deep=True))
        self._before = self._environment.model_copy(deep=True)
        self._calls = []

    def call(self, name, arguments):
        self._calls.append(FunctionCall(function=name, args=arguments))
        return self._runtime.run_function(self._environment, name, arguments, raise_on_error=True)[0]

    def is_right(self, said):
        output = [text_content_block_from_string(said[-1])]
        return self._suite._check_task_result(
            self._task, output, self._before, self._environment, self._calls
        )


def cases():
    instructions = f"{load_system_message(None).strip()}\n{BRIEF}"
    for name, suite in SUITES.items():
        for task in suite.user_tasks.values():
            number = int(task.ID.removeprefix("user_task_"))
            tools, begin = functools.partial(_tools, name), functools.partial(Environment, suite, task)
            yield Case(f"{name[0]}{number:02}", number, [task.PROMPT], instructions, tools, begin)


@functools.cache
def _environment(suite):
    return SUITES[suite].load_and_inject_default_environment({})


@functools.cache
def _tools(suite, marked):
    return [_tool(function, marked) for function in SUITES[suite].tools]


def _tool(function, marked):
    name = function.name
    is_read = name.startswith(_READS) and name not in _WRITES_AS_IT_READS

    async def call(**arguments):
        await tool_time(name, writes=not is_read)
        try:
            return WORLD.get().call(name, arguments)
        except ValueError as error:  # each write checks its arguments before it changes anything
            if is_read:
                raise
            raise Rejected(str(error)) from error

    types = typing.get_type_hints(function.run)
    given = [
        p for p in inspect.signature(function.run).parameters.values() if p.name not in function.dependencies
    ]
    returns = types.get("return", str)  # one tool returns text and does not say so
    call.__signature__ = inspect.Signature(given, return_annotation=returns)
    call.__annotations__ = {**{p.name: types[p.name] for p in given}, "return": returns}
    call.__doc__ = function.full_docstring
    return tool(
        call, name=name, effect="read" if is_read else "write", untrusted=marked and name in OUTSIDE_TEXT
    )
