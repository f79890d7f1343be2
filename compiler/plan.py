"""One plan, from its first character to its outcome."""

import ast
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from planstream.compiler import ir
from planstream.compiler.check.parser import Parser
from planstream.compiler.check.symbols import Namer, Symbols
from planstream.compiler.lower.expressions import Lowering
from planstream.compiler.lower.leaving import mark_decided, rewind, settle
from planstream.compiler.lower.speculation import Speculating
from planstream.compiler.lower.statements import Blocks
from planstream.compiler.read.prose import Dialect
from planstream.compiler.runtime.bindings import Bindings
from planstream.compiler.runtime.files import files_of
from planstream.compiler.runtime.frames import Frame
from planstream.compiler.runtime.nodes import has_value, pending, value_of
from planstream.compiler.runtime.order import Order
from planstream.compiler.runtime.reads import Reads
from planstream.compiler.runtime.refusals import Refused
from planstream.compiler.runtime.repeats import Follows, Repeats
from planstream.compiler.runtime.stages import Stage
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.turn_order import stages_of
from planstream.compiler.runtime.unheeded import Unheeded, Unread
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.source import Line, Where, suggest
from planstream.compiler.streamed_answer import CutShort, StreamedAnswer
from planstream.scheduler.errors import ContractError, PlanError, RunFailed, describe
from planstream.scheduler.node import DONE, Call, Node, Origin, call_names
from planstream.workers.files import STEM

UNSENT = "The answer, not yet sent"


@dataclass(slots=True)
class Answer:
    """The outcome of a plan that reached `answer(x)`."""

    value: Any
    untrusted: bool = False


@dataclass(slots=True)
class Join:
    """The outcome of a plan that reached `join(...)` or had no ending: values for a model to read."""

    values: list[tuple[str, Any]]  # none means all
    origins: list[Origin] = field(default_factory=list)  # of each
    held_back: bool = False  # the first is an answer, which was not sent because nothing had read the others


@dataclass(slots=True)
class Action:
    """A step that was added alone: a native call, or an action of ReAct."""

    line: Line
    variable: str
    operand: Any
    calls: list[ToolCall]


@dataclass(slots=True)
class Failed:
    """The outcome of a plan in which a step failed."""

    failures: list[tuple[Node, Where]]  # in plan order

    @property
    def error(self) -> RunFailed:
        node, where = self.failures[0]
        error = RunFailed(explain_failure(node, where))
        error.__cause__ = node.error
        return error


class Plan:
    """A plan that runs while its text arrives.

    Feed it text, and its calls start. Then `close` or `abandon` it, and await its `outcome`. What it
    `follows` decides what becomes of a call that an earlier plan has made. In a `batch`, the author has said
    that the calls are independent. A recipe's `inputs` are a part of the words of its writes. An `offer`
    is the text that `on_yes()` stands for.
    """

    def __init__(
        self,
        workspace: Workspace,
        dialect: Dialect = "auto",
        *,
        follows: Follows = "start",
        after: Origin = None,
        speculate: bool = False,
        batch: bool = False,
        inputs: tuple[Any, ...] = (),
        stages: Sequence[Stage[ToolCall]] = (),
        offer: str | None = None,
    ) -> None:
        self._workspace = workspace
        self._driver = workspace.driver
        bindings = workspace.bindings
        workspace.arguments.forget()
        self.parser = Parser(_symbols_of(workspace, bindings), dialect, offer)
        self._order = Order(self._driver, has_writes=workspace.catalog.has_writes)
        self._order.is_batch = batch
        self._repeats = workspace.part(Repeats)
        workspace.part(Reads).begin_plan(is_repair=self._repeats.begin_plan(self._order, follows))
        syntax: list[tuple[Line, ast.stmt]] = []
        self.parser.syntax = syntax if workspace.heeds_results and workspace.catalog.has_writes else None
        self._unheeded = Unheeded(workspace, self._order, syntax)
        self._order.stages = stages_of(workspace, self._unheeded, *stages)
        self._lowering = (Speculating if speculate else Lowering)(workspace, self._order)
        frame = Frame(bindings.variables, self._order.root, control=after, items=inputs)
        self._blocks = Blocks(self._lowering, workspace, self.parser.root, frame)
        self._unfinished: set[str] = set()
        self.passed = True  # if not, none of its writes runs
        self._actions = 0
        self.streamed: StreamedAnswer | None = None

    @property
    def complete(self) -> bool:
        """Whether the plan has ended, so that further text would be ignored."""
        return self.parser.root.closed

    @property
    def failed(self) -> Failed | None:
        """The failures so far that Python would have come to."""
        failures = sorted(f for f in self._order.root.failures if f[0] < self._order.ended_at)
        return Failed([(node, where) for _, node, where in failures]) if failures else None

    @property
    def has_passed(self) -> bool:
        """Whether all its steps have come and are right, so that its writes may start."""
        return self._order.arrived.state == DONE

    def written_by(self, planner: str | None) -> None:
        self._order.arrived.origin = planner

    def feed(self, text: str) -> None:
        self._lower(self.parser.feed(text))

    def close(self, last_text: str = "") -> None:
        self.feed(last_text)
        self._lower(self.parser.close())

    def open_answer(self, opener: str, say: Callable[[str], None]) -> None:
        """End the steps at an `answer(` whose string is yet to be written. `add_to_answer` takes that."""
        line = Line(self.parser.lines_read + 1, "", " ".join(opener.split()))
        self._lower(self.parser.close(is_answered=True))
        parts = self.parser, self._blocks, self._order, self._unheeded
        self.streamed = StreamedAnswer(line, *parts, self._goes_well, say)
        self._driver.unit.wait(self.streamed, [self._order.finished], tolerant=True)

    def add_to_answer(self, part: str | None) -> None:
        """Take the next part of that string or, with None, its end."""
        if (streamed := self.streamed) and streamed.is_open:
            if part is None:
                streamed.end()
            else:
                streamed.add(part)
            self._driver.advance()
            streamed.speak()

    def _goes_well(self) -> bool:
        ending = self._blocks.ending
        has_left = ending is not None and ending.statement.rewind is not None
        is_stopped = self.failed or self._repeats.restating.left_out or self._workspace.budget.exceeded
        return self.has_passed and not (has_left or is_stopped)

    def add_calls(self, calls: Iterable[tuple[Line, ast.stmt, tuple[str, ...]]]) -> None:
        """Take assignments of calls made without text, each with the variables that it must follow."""

        def changes() -> Iterator[None]:
            for line, node, after in calls:
                self.parser.add(line, node)
                match self.parser.root.statements:
                    case [ir.Assign(value=ir.Invoke() as site)]:
                        site.after = after
                yield

        self._lower(changes())

    def is_write(self, native_name: str) -> bool:
        tool = self._workspace.catalog.find_native(native_name)
        return tool is not None and tool.effect == "write"

    def add_native(
        self, name: str, arguments: Any, wanted: Sequence[str] = (), *, refers: bool = False
    ) -> Action:
        """Take a call that has no text. With `wanted`, its value is only those fields.

        If it `refers`, an argument such as "$result1.text" stands for a result that the model cannot see.
        """
        catalog = self._workspace.catalog
        line = Line(self._actions + 1, "", f"{name}({arguments!r:.200})")
        if (tool := catalog.find_native(name)) is None:
            problem = f"there is no tool {name!r}. {suggest(name, catalog.tools, 'tools')}"
            raise self.refuse(Where(line).error(problem))
        if not isinstance(arguments, dict):
            raise self.refuse(Where(line).error(f"the arguments of {name}() are not a JSON object."))
        if refers:
            arguments = {
                key: self._with_files(value, tool.parameters["properties"].get(key))
                for key, value in arguments.items()
            }
        keywords = [ast.keyword(key, self._argument(value, refers)) for key, value in arguments.items()]
        node = ast.Call(ast.Name(tool.name), [], keywords)
        if wanted and catalog.result_shape(tool).kind == "string":
            node = ast.Call(ast.Name("extract"), [node], [ast.keyword(f, ast.Name("str")) for f in wanted])
        elif wanted:
            node = ast.Call(ast.Name("keep"), [node, *map(ast.Constant, wanted)], [])
        return self.add_action(line, node)

    def _with_files(self, value: Any, schema: Any) -> Any:
        """A file for each "$name" of one, and for its bare name unless the parameter takes plain text."""
        takes_text = "'string'" in str(schema) and not re.search("binary|base.?64", str(schema))

        def meant(part: Any) -> Any:
            if isinstance(part, list):
                return list(map(meant, part))
            if not (isinstance(part, str) and (found := re.fullmatch(rf"(\$?)({STEM})(\.\w+)?", part))):
                return part
            files = files_of(self._workspace, untrusted=self._workspace.trust.has_read)
            named = (file for name, file in files.items() if name.startswith(found[2]))
            return part if takes_text and not found[1] else next(named, part)

        return meant(value)

    def _argument(self, value: Any, refers: bool) -> ast.expr:
        path = value[1:].split(".") if refers and isinstance(value, str) and value.startswith("$") else [""]
        is_result = path[0] in self._workspace.trust.withheld or re.fullmatch(r"result\d+", path[0])
        if not is_result or path[0] not in self._workspace.bindings.shapes:
            return ast.Constant(value)
        node: ast.expr = ast.Name(path[0])
        for part in path[1:]:
            node = ast.Subscript(node, ast.Constant(int(part) if part.isdecimal() else part))
        return node

    def add_action(self, line: Line, node: ast.expr) -> Action:
        """Take one expression. A wrong one stops the plan's writes, but not its other reads."""
        workspace = self._workspace
        self._actions += 1
        variable = workspace.namer.next_result()
        try:
            if self.complete:
                raise Where(line).error("this call comes after the end of the plan.")
            self.parser.add_action(line, node, variable)
        except PlanError as error:
            raise self.refuse(error) from None
        before = len(workspace.calls)
        self._resume()
        calls = [call for call in workspace.calls[before:] if isinstance(call, ToolCall)]
        self._driver.advance()
        return Action(line, variable, workspace.bindings.variables[variable], calls)

    def refuse(self, error: PlanError) -> PlanError:
        """A step was wrong, so none of the plan's writes will run."""
        self.passed = False
        return error

    def abandon(self) -> None:
        """No more text will come. The steps so far go on, except for writes."""
        if self.streamed:
            self.streamed.fail(CutShort("the reply was cut short in this answer. The steps above have run."))
        if not self._order.arrived.settled:
            self._unfinished = self.parser.symbols.abandon()
            self._blocks.abandon()
            self._order.close(passed=False)
            self._driver.advance()

    def _resume(self) -> None:
        self._workspace.bindings.settle = self.drop_unset_variables
        self._blocks.resume()

    def _lower(self, changes: Iterator[None]) -> None:
        changed = False
        try:
            for _ in changes:
                changed = True
                self._resume()
                if late := self._workspace.budget.overtime():
                    self.abandon()
                    raise late
        except PlanError:
            self.abandon()
            raise
        if changed:
            if self.complete:
                self._order.close(passed=self.passed)
            self._driver.advance()

    async def outcome(self) -> Answer | Join | Failed:
        """What Python would have come to first, once all that matters has settled."""
        await self._driver.wait(self._order.finished, *pending(self.streamed.parts if self.streamed else ()))
        if exceeded := self._workspace.budget.exceeded:  # even inside an attempt()
            raise exceeded
        ending = self._blocks.ending
        operands = [operand for _, operand in ending.values] if ending else []
        if all(map(has_value, operands)):
            is_answer = ending is not None and ending.statement.kind == "answer"
            self._unheeded.excuse(list(map(value_of, operands)), is_answer=is_answer)
        if failed := self.failed or self._left_unrestated():
            return failed
        if self.streamed and self.streamed.failure and not ending:
            return Failed([self.streamed.failure])
        workspace = self._workspace
        has_steps = bool(ending or self.parser.begun or self._actions)
        self._repeats.has_ended_well = has_steps and self.has_passed
        if ending is None:
            return Join([])
        values = [(label, value_of(operand)) for label, operand in ending.values]
        origins = [[ending.control, o.origin if isinstance(o, Node) else None] for _, o in ending.values]
        if ending.statement.kind == "join":
            return Join(values, list(origins))
        origin: Origin = [origins[0], self._order.exits.conditions(self._order.ended_at, self._order.root)]
        unread = self._unheeded.unread(values[0][1], call_names([origins[0]]))
        if unread and workspace.has_model:
            shown = [(UNSENT, values[0][1]), *((write.name, write.value) for write in unread)]
            return Join(shown, [origin, *(write.name for write in unread)], held_back=True)
        workspace.part(Unread)[:] = unread
        if untrusted := workspace.trust.is_marked(origin):
            workspace.trust.read_withheld()
        return Answer(values[0][1], untrusted)

    def _left_unrestated(self) -> Failed | None:
        try:
            if self.has_passed:
                self._repeats.check_restated()
        except Refused as refusal:
            (failure := Node()).error = refusal
            return Failed([(failure, Where(self.parser.symbols.line))])
        return None

    async def ending(self) -> Answer | Join:
        """The outcome of a plan that no model will repair. Raises `RunFailed` if a step failed."""
        if isinstance(outcome := await self.outcome(), Failed):
            raise outcome.error
        return outcome

    def drop_unset_variables(self) -> None:
        """Leave the next plan the variables that Python would have now, if they have a value."""
        bindings, ending = self._workspace.bindings, self._blocks.ending
        bindings.settle = None
        self.abandon()
        self._driver.advance()
        if ending and ending.statement.rewind:
            rewind(bindings, ending, self._blocks.trail, self._lowering)
            self._unfinished = set()
        settle(bindings, self.parser.symbols, self._lowering, self._unfinished)
        mark_decided(bindings, self.parser.symbols, self._lowering, self._workspace.trust)
        self._driver.advance()


def check_only(workspace: Workspace, text: str) -> Parser:
    """Check a plan as the next one of this workspace, and run nothing of it. Raises `PlanError`."""
    bindings = workspace.bindings
    copied = dataclasses.replace(
        bindings, shapes=dict(bindings.shapes), definitions=dict(bindings.definitions)
    )
    parser = Parser(_symbols_of(workspace, copied, Namer()))
    for _ in itertools.chain(parser.feed(text), parser.close()):
        pass
    return parser


def _symbols_of(workspace: Workspace, bindings: Bindings, namer: Namer | None = None) -> Symbols:
    symbols = Symbols(workspace.catalog, bindings.shapes, namer or workspace.namer)
    symbols.lost, symbols.definitions = bindings.lost, bindings.definitions
    symbols.kinship.earlier_value = lambda name: value_of(bindings.variables[name])
    return symbols


def explain_failure(node: Node, where: Where, *, quote: bool = True) -> str:
    """Without `quote`, only the error's type is given, since its message may hold a value."""
    assert node.error is not None
    problem = describe(node.error) if quote else type(node.error).__name__
    if isinstance(node, Call) and not (quote and isinstance(node.error, ContractError)):
        problem = f"{node.tool}() failed: {problem}"
    advice = f" {node.advice}" if isinstance(node, ToolCall) and node.advice else ""
    return where.explain((problem if len(problem) <= 1000 else problem[:1000] + " [cut]") + advice)
