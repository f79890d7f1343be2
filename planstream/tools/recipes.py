"""Recipes, which are plans with a name and parameters. A recipe runs as a tool, with no planner."""

from __future__ import annotations

import ast
import inspect
import keyword
import os
import re
import textwrap
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Unpack

from pydantic import TypeAdapter

from planstream.asking.words import plan_in
from planstream.compiler.catalog import RESERVED, Catalog
from planstream.compiler.check.parser import Parser
from planstream.compiler.check.symbols import Namer, Symbols
from planstream.compiler.plan import Answer, Plan
from planstream.compiler.prompts.results import ResultsView
from planstream.compiler.shapes import shape_of_schema
from planstream.compiler.source import Line, Where, suggest
from planstream.compiler.templates import steps_of, template_of
from planstream.models.protocol import text_of
from planstream.runs.inner import run_within
from planstream.runs.result import Result
from planstream.runs.scope import Scope, host_of
from planstream.runs.start import start_run
from planstream.scheduler.errors import PlanError
from planstream.tools.extract import MODEL_TOOLS
from planstream.tools.nested import check_effect, effect_of, nested_tool
from planstream.workers.job import Job
from planstream.workers.options import CallOptions
from planstream.workers.tool import Tool
from planstream.workers.toolsets import Tools

VERSION = 1
MARK = re.compile(r"^# *planstream recipe (\d+)", re.MULTILINE)
_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (str, int, float, bool, list, dict, Any)}
_SHAPE = "a recipe is one function, `def name(parameter: type):`, with its steps indented below it."


class Recipe:
    """A reusable plan, written as the text of one Python function whose body is the plan.

    It is never passed to `exec`.

    Attributes:
        text: What `save` writes.
        name: The function's.
        description: Its docstring.

    Raises:
        PlanError: The text is not such a function.
    """

    def __init__(self, text: str) -> None:
        text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        if (mark := MARK.search(text)) and int(mark[1]) > VERSION:
            raise PlanError(
                f"this recipe has format {mark[1]}, and this planstream reads {VERSION}. Upgrade it.", 1
            )
        self.text = text if mark else f"{text.rstrip()}\n# planstream recipe {VERSION}\n"
        function = _function_in(text)
        self.name = function.name
        self.description = ast.get_docstring(function) or ""
        self._signature = _signature_of(function, text)
        # Blank lines stand for the heading, so that errors give the file's line numbers.
        first = function.body[ast.get_docstring(function) is not None].lineno - 1
        self._plan = "\n" * first + "\n".join(text.split("\n")[first:])

    def __repr__(self) -> str:
        return f"<Recipe {self.name}{self._signature}>"

    @classmethod
    def from_result(
        cls, result: Result[Any], name: str, parameters: Mapping[str, Any], description: str | None = None
    ) -> Recipe:
        """The plan with which an agent answered a task. Read it before you rely on it.

        Args:
            parameters: Each name with its value in that task. Every such literal becomes the name.
            description: Tells a model what it does. By default the task is given as an example.
        """
        for word in (name, *parameters):
            if not word.isidentifier() or keyword.iskeyword(word) or word in RESERVED or word.startswith("_"):
                raise ValueError(f"{word!r} cannot name a recipe or a parameter. Use a plain Python name.")
        if len({repr(value) for value in parameters.values()}) < len(parameters):
            raise ValueError("two parameters have one value, so they cannot be told apart. Use another run.")
        plans = [node for node in result.nodes.values() if node.name.startswith("planner#")]
        plans += [
            node
            for node in result.nodes.values()
            if re.fullmatch(r"joiner#\d+", node.name) and plan_in(node.value or "") != node.value
        ]
        if len(plans) != 1 or result.pending or [m["role"] for m in result.messages[-1:]] != ["assistant"]:
            raise ValueError(
                "a recipe needs a run of the `compiler` strategy that answered with its first plan."
            )
        try:
            called = {*RESERVED, *(node.tool for node in result.nodes.values())}
            template = template_of(steps_of(plan_in(plans[0].value), called), parameters)
        except ValueError as problem:
            raise ValueError(f"this plan cannot become a recipe: {problem}.") from None
        if unused := [word for word in parameters if word not in template.used]:
            raise ValueError(
                f"the plan does not hold {parameters[unused[0]]!r}, the value of {unused[0]}. Give it as it "
                f"stands there:\n{template.text}"
            )
        listed = ", ".join(f"{word}: {_type_name(word, value)}" for word, value in parameters.items())
        about = description or f"Does tasks such as: {text_of(result.messages[-2])}"
        docstring = ast.unparse(ast.Module([ast.Expr(ast.Constant(about))], []))
        body = textwrap.indent(f"{docstring}\n{template.text}", "    ")
        return cls(f"# planstream recipe {VERSION}\ndef {name}({listed}):\n{body}\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Recipe:
        """Read a UTF-8 file."""
        try:
            return cls(Path(path).read_text("utf-8"))
        except UnicodeDecodeError:
            raise PlanError(f"{path} is not UTF-8 text. Save it as that.", 1) from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `text` to a file."""
        Path(path).write_text(self.text, "utf-8")

    def as_tool(self, tools: Tools, **options: Unpack[CallOptions]) -> Tool[..., Awaitable[Any]]:
        """Check it against these tools, and make it one. Its calls join the graph of the run that calls it.

        It gives what the plan passes to `answer`, or else the text that a joiner would have read.

        Raises:
            PlanError: The plan does not fit the tools.
        """
        catalog = self._tools_called(Catalog(tools, MODEL_TOOLS))
        options.setdefault("effect", effect_of(catalog))
        check_effect(self.name, catalog, options.get("effect"))

        async def alone(*args: Any, **kwargs: Any) -> Any:
            given = made.check(self._signature.bind(*args, **kwargs).arguments)
            return made.accept((await start_run(catalog, lambda scope: self._run(scope, given))).output)

        async def within(job: Job) -> Any:
            return job.accept(await run_within(job, catalog, lambda scope: self._run(scope, job.arguments)))

        alone.__signature__ = self._signature  # type: ignore[attr-defined]
        alone.__annotations__ = {name: p.annotation for name, p in self._signature.parameters.items()}
        alone.__annotations__["return"] = self._signature.return_annotation
        made = nested_tool(self.name, self.description, alone, within, catalog, has_model=False, **options)
        return made

    def _tools_called(self, catalog: Catalog) -> Catalog:
        shapes = {
            name: shape_of_schema(TypeAdapter(parameter.annotation).json_schema(), name)
            for name, parameter in self._signature.parameters.items()
        }
        parser = Parser(symbols := Symbols(catalog, shapes, Namer()), "python")
        for _ in (*parser.feed(self._plan), *parser.close()):
            pass
        if not parser.begun:
            raise PlanError(f"the recipe {self.name} holds no step.", 1)
        return catalog.only(name for name in catalog.tools if name in symbols.called)

    async def _run(self, scope: Scope, arguments: Mapping[str, Any]) -> Any:
        workspace, bound = host_of(scope).workspace, self._signature.bind(**arguments)
        bound.apply_defaults()
        workspace.bindings.define(bound.arguments)
        plan = Plan(workspace, "python", after=workspace.after, inputs=(self.name, dict(bound.arguments)))
        plan.close(self._plan)
        if isinstance(outcome := await plan.ending(), Answer):
            return outcome.value
        results = await ResultsView(workspace, reader=True).results(outcome)
        if results.untrusted:
            workspace.trust.see_text()
        return results.text


def _function_in(text: str) -> ast.FunctionDef:
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError) as error:
        problem = f"{getattr(error, 'msg', error)}."
        raise _error(text, getattr(error, "lineno", None) or 1, problem) from None
    match statements:
        case [ast.FunctionDef(body=body, decorator_list=[]) as function]:
            steps = body[ast.get_docstring(function) is not None :]
            if steps and not text.split("\n")[steps[0].lineno - 1][: steps[0].col_offset].strip():
                return function
    raise _error(text, statements[-1].lineno if statements else 1, _SHAPE)


def _signature_of(function: ast.FunctionDef, text: str) -> inspect.Signature:
    def kind(node: ast.expr | None) -> Any:
        match node:
            case None:
                return Any
            case ast.Constant(None):
                return type(None)
            case ast.Name(name) if name in _TYPES:
                return _TYPES[name]
            case ast.BinOp(left, ast.BitOr(), right):
                return kind(left) | kind(right)
            case ast.Subscript(ast.Name("list"), item):
                return _TYPES["list"][kind(item)]
            case ast.Subscript(ast.Name("dict"), ast.Tuple([key, item])):
                return _TYPES["dict"][kind(key), kind(item)]
        wrong = ast.unparse(node)
        raise _error(text, node.lineno, f"a recipe has no type {wrong!r}. {suggest(wrong, _TYPES, 'types')}")

    def default(node: ast.expr | None) -> Any:
        with suppress(ValueError, TypeError):
            return inspect.Parameter.empty if node is None else ast.literal_eval(node)
        raise _error(text, function.lineno, "a default must be a literal.")

    given = function.args
    names = [argument.arg for argument in given.args]
    plain = not (given.vararg or given.kwarg or given.posonlyargs or given.kwonlyargs)
    if not plain or len(set(names)) < len(names) or any(name.startswith("_") for name in names):
        raise _error(text, function.lineno, "parameters must be distinct, plain names: no *, / or leading _.")
    defaults = [*[None] * (len(names) - len(given.defaults)), *given.defaults]
    parameters = [
        inspect.Parameter(
            a.arg, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default(d), annotation=kind(a.annotation)
        )
        for a, d in zip(given.args, defaults, strict=True)
    ]
    return inspect.Signature(parameters, return_annotation=kind(function.returns))


def _type_name(parameter: str, value: Any) -> str:
    if type(value).__name__ not in _TYPES:
        raise ValueError(f"{parameter} must be a literal of the plan, and not a {type(value).__name__}.")
    return type(value).__name__


def _error(text: str, number: int, problem: str) -> PlanError:
    rows = text.split("\n")
    return Where(Line(number, "", rows[min(number, len(rows)) - 1].strip())).error(problem)
