"""Runs model-written Python in the sandbox, with each of its tool calls as a node."""

from __future__ import annotations

import ast
import datetime
import keyword
import re
import warnings
from collections.abc import Awaitable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, Unpack

from planstream.asking.messages import paragraphs
from planstream.asking.output import OutputType
from planstream.compiler.catalog import Catalog
from planstream.compiler.check.conditions import is_tested, statements_of
from planstream.compiler.prompts.language import describe_tools
from planstream.compiler.prompts.results import HELD_BACK, ResultsView
from planstream.compiler.runtime.nodes import value_of
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.unheeded import (
    Unread,
    WasEdited,
    failure_of,
    is_shown,
    is_unclear,
    returned_an_error,
    unread_within,
)
from planstream.compiler.text import as_json, as_text, cut
from planstream.runs.branches import Branch
from planstream.runs.inner import run_within
from planstream.runs.scope import Scope, host_of
from planstream.runs.start import start_run
from planstream.scheduler.errors import PlanError, PlanstreamError, RunFailed
from planstream.tools.nested import check_effect, effect_of, nested_tool
from planstream.tools.sandbox_values import Border, as_data
from planstream.workers.backends.sandbox import Bounds, Outcome, Sandbox
from planstream.workers.contracts.contract import Misfit
from planstream.workers.job import Job
from planstream.workers.options import CallOptions
from planstream.workers.tool import AnyTool, Tool
from planstream.workers.toolsets import Tools

SANDBOX = "The code runs in a sandbox with no files, no network and no third-party packages."
CALLING = """\
The tools below are its functions. They return JSON data, so write x["field"]."""
GATHERING = "To make calls at the same time, use `await asyncio.gather(...)`."
WITHHELD = """\
What it printed is withheld, because the sandbox holds untrusted text. You see only the numbers and booleans
of a block's last expression. Its output will be read for the final answer."""
PYTHON = (
    "Runs Python, and gives its last expression's value, or else what it printed. `inputs` are variables."
)


def describe_for_code(tools: Iterable[AnyTool], *, brief: bool = False) -> str:
    named = [tool.with_options(name=name) for name, tool in _by_identifier(tools).items()]
    rules = "\n".join([SANDBOX, CALLING] if brief else [SANDBOX, CALLING, GATHERING])
    return f"{rules}\n\nTools:\n{describe_tools(named, brief=brief, spell=_identifier)}" if named else SANDBOX


def _identifier(name: str) -> str:
    """A name that Python's syntax allows: `from` is `from_`, and `max-age` is `max_age`."""
    return f"{name}_" if keyword.iskeyword(name) else re.sub(r"\W|^(?=\d)", "_", name)


def _by_identifier(tools: Iterable[AnyTool]) -> dict[str, AnyTool]:
    tools = list(tools)
    taken, named = {tool.name for tool in tools}, {}
    for tool in tools:
        name = _identifier(tool.name)
        while name != tool.name and name in taken:
            name += "_"
        taken.add(name)
        named[name] = tool
    return named


@dataclass(frozen=True, slots=True)
class CodeResult:
    """The outcome of one block of code: what it printed, and its value or its error."""

    printed: str
    value: Any  # what it gave to answer(), or else its last expression
    answered: bool
    error: str

    @property
    def text(self) -> str:
        value = "" if self.value is None else as_text(self.value)
        return paragraphs(self.printed, value, self.error) or "(nothing was printed)"


class Interpreter:
    """A sandbox in which a model's code can call a scope's tools.

    Its first code has the variables of `scope`, and those of `inputs`.
    """

    def __init__(self, scope: Scope, bounds: Bounds, inputs: Mapping[str, Any] | None = None) -> None:
        self._workspace = workspace = host_of(scope).workspace
        if inputs is None:
            inputs = {name: value_of(operand) for name, operand in workspace.bindings.variables.items()}
            if workspace.trust.withheld:
                workspace.trust.see_text()
        self._border = Border()
        self._inputs = self._border.inward(inputs)
        name = workspace.namer.numbered("<sandbox>")
        now = workspace.journal.decide(name, datetime.datetime.now(datetime.UTC).isoformat())
        self._sandbox = Sandbox(bounds, f"{scope.run_id}:{name}", datetime.datetime.fromisoformat(now))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error and not isinstance(error, Exception):  # cancelled: start nothing while the sandbox closes
            self._workspace.close()
        await self._sandbox.close()

    def describe(self, *, brief: bool = False) -> str:
        """The sandbox and its tools, for a coder's prompt."""
        return describe_for_code(self._workspace.catalog.tools.values(), brief=brief)

    async def run(self, scope: Scope, code: str) -> CodeResult:
        calls = _Calls(scope, self._border, code)
        ended = await self._sandbox.run(self._border.inward(code), self._inputs, calls)
        if "SyntaxError" not in ended.error:  # or else they were never bound
            self._inputs = {}
        await scope.wait(calls.running.values())
        printed, error = self._border.printed(ended.printed), self._border.printed(ended.error)
        last = self._border.outward(ended.value)
        value = as_data(calls.answers[0] if calls.answers else last)
        calls.note_unread(value)
        return CodeResult(
            printed, value, bool(calls.answers), "" if calls.answers else calls.unheeded or error
        )

    def shown(self, block: Branch[CodeResult], room: int) -> str:
        """What a block gave, for its coder to read.

        Python's values carry no mark, so once the sandbox has had an untrusted result, all its output is.
        """
        ran, trust = block.value, self._workspace.trust
        if not trust.holds_text:  # a write's result is added if the code neither tested nor printed it
            unread = [call for call in block.workspace.part(Unread) if not call.callee.is_unmarked]
            unseen = [call for call in unread if not is_shown(call.value, ran.text)]
            view = ResultsView(block.workspace, room, to=self._workspace)
            return f"{cut(ran.text, room)}\n{view.of_calls(unseen)}" if unseen else cut(ran.text, room)
        value = trust.veil(ran.value)
        if trust.gates:
            return cut(ran.text, room)
        trust.withhold(f"output of {block.name}", ran.text)
        return f"{'It raised an exception.' if ran.error else as_json(value)}\n{WITHHELD}"

    def answer(self, block: Branch[CodeResult], output: OutputType) -> Any:
        """What a block gave to `answer`. Raises `RunFailed`, in words for its coder, if that does not fit."""
        value, trust = block.value.value, self._workspace.trust
        if unread := block.workspace.part(Unread):
            raise RunFailed(
                f"{HELD_BACK}\n{ResultsView(block.workspace, to=self._workspace).of_calls(unread)}"
            )
        if trust.withheld:
            trust.read_withheld()
        try:
            return output.of_value(value)
        except Misfit as misfit:
            raise RunFailed(output.complaint(misfit, quote=not trust.holds_text)) from None


class _Calls:
    """The functions that one piece of code may call: the tools and `answer`.

    A write runs alone, in its place among the calls.
    """

    kept: Collection[str] = ("answer",)

    def __init__(self, scope: Scope, border: Border, code: str) -> None:
        self._scope = scope
        self._border = border
        self._tools = _by_identifier(scope.tools.values())
        self._ready: dict[int, Outcome] = {}
        self.running: dict[int, Branch[Outcome]] = {}
        self.answers: list[Any] = []
        self._code = code
        self._unclear: list[tuple[str, ToolCall]] = []  # with the name by which the code calls each
        self.unheeded = ""  # a write's returned error, after which the code may neither write nor answer

    @property
    def names(self) -> Collection[str]:
        return {*self._tools, "answer"}

    async def call(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], future: int | None
    ) -> Outcome | None:
        args, kwargs = self._border.outward((args, kwargs))
        if self.unheeded and (name == "answer" or self._tools[name].effect == "write"):
            return Outcome(error=SystemExit())
        if name == "answer" and not self.answers:
            if len(given := [*args, *kwargs.values()]) != 1:
                return Outcome(error=TypeError("answer() takes one value"))
            self.answers = given
        if self.answers:  # even if the code catches this, it calls nothing more
            return Outcome(error=SystemExit())
        tool = self._tools[name]
        parameters = tool.parameters["properties"]
        meant = {_identifier(parameter): parameter for parameter in parameters}
        kwargs = {key if key in parameters else meant.get(key, key): value for key, value in kwargs.items()}
        arguments = dict(zip(parameters, args, strict=False))
        if len(arguments) < len(args) or arguments.keys() & kwargs.keys():
            return Outcome(error=TypeError(f"{name}() takes only: {', '.join(meant)}"))
        arguments |= kwargs
        if future is not None and tool.effect != "write":
            self.running[future] = self._scope.start("call", self._outcome, tool, arguments)
            return None
        await self._scope.wait(self.running.values())
        outcome = await self._outcome(self._scope, tool, arguments)
        call = None if outcome.error else host_of(self._scope).workspace.calls[-1]
        if isinstance(call, ToolCall) and returned_an_error(call) and not self._is_tested(name):
            self.unheeded = str(failure_of(call))
        if isinstance(call, ToolCall):
            self._unclear += [(name, call)] * is_unclear(call)
            call.workspace.part(Unread).extend(unread_within(call))
            self.unheeded = str(WasEdited.of(call)) if call.is_changed_by("person") else self.unheeded
        if future is None:
            return outcome
        self._ready[future] = outcome
        return None

    def note_unread(self, answer: Any) -> None:
        text = as_text(answer) if self._unclear else ""
        for name, call in self._unclear:
            if not self._is_tested(name, or_quoted=is_shown(call.value, text)):
                call.workspace.part(Unread).append(call)

    def _is_tested(self, name: str, *, or_quoted: bool = False) -> bool:
        """Whether the code has a condition on the result of each call that it makes of this tool."""
        with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
            tree = ast.parse(self._code)
            calls = [n for n in ast.walk(tree) if isinstance(n, ast.Call) and ast.unparse(n.func) == name]
            tested = (is_tested(c, statements_of(tree), self._tools, or_quoted=or_quoted) for c in calls)
            return bool(calls) and all(tested)
        return False

    async def one_of(self, futures: Sequence[int]) -> tuple[int, Outcome]:
        for future in futures:
            if future in self._ready:
                return future, self._ready.pop(future)
            if future not in self.running:
                return future, Outcome(error=RuntimeError("a call must be awaited by the code that made it"))
        waiting = {self.running[future]: future for future in futures}
        branch = await self._scope.first(waiting)
        return waiting[branch], self.running.pop(waiting[branch]).value

    async def _outcome(self, scope: Scope, tool: AnyTool, arguments: dict[str, Any]) -> Outcome:
        try:
            return Outcome(self._border.inward(await scope.call(tool.name, **arguments)))
        except PlanError as error:
            return Outcome(error=TypeError(self._border.inward(error.problem)))
        except Exception as error:
            if host_of(scope).budget.exceeded:
                raise
            return Outcome(error=_like(error.__cause__ or error, self._border.inward(str(error))))


def _like(error: BaseException, text: str) -> BaseException:
    """An error of the same class or, since the sandbox knows only builtin ones, of its nearest such base."""
    for kind in type(error).__mro__ if not isinstance(error, PlanstreamError) else ():
        if kind.__module__ == "builtins" and issubclass(kind, Exception):
            with suppress(TypeError):  # it takes more than a text
                return kind(text)
    return RuntimeError(text)


def sandbox_tool(
    tools: Tools = (),
    *,
    name: str = "python",
    seconds: float = Bounds.seconds,
    memory: int = Bounds.memory,
    **options: Unpack[CallOptions],
) -> Tool[..., Awaitable[Any]]:
    """A tool that runs Python in a fresh sandbox: `python(code, inputs)`. Needs the `sandbox` extra.

    Args:
        tools: What the code may call. If any is a write, so is this tool.
        seconds: For the code to compute, not counting its tools.
        memory: Bytes.
        options: Those of any tool.
    """
    bounds, catalog = Bounds(seconds, memory), Catalog(tools)
    options.setdefault("effect", effect_of(catalog))
    check_effect(name, catalog, options.get("effect"))

    async def run(scope: Scope, code: str, inputs: dict[str, Any] | None = None) -> Any:
        async with Interpreter(scope, bounds, inputs or {}) as interpreter:
            ran = await interpreter.run(scope, code)
        if ran.error:
            raise RunFailed(cut(ran.error, 2_000))
        return ran.printed if ran.value is None and not ran.answered else ran.value

    async def alone(code: str, inputs: dict[str, Any] | None = None) -> Any:
        return (await start_run(catalog, lambda scope: run(scope, code, inputs))).output

    async def within(job: Job) -> Any:
        return job.accept(await run_within(job, catalog, lambda scope: run(scope, **job.arguments)))

    description = f"{PYTHON}\n{describe_for_code(catalog.tools.values())}"
    return nested_tool(name, description, alone, within, catalog, has_model=False, **options)
