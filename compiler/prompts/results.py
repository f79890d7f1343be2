"""What a model is shown of a run's results. Tools always get whole values."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from planstream.compiler.plan import Action, Failed, Join, explain_failure
from planstream.compiler.prompts.values import NULLS, SHORTEST_CUT, ValueWriter, share_of
from planstream.compiler.runtime.cluster import fetched
from planstream.compiler.runtime.frames import UNBOUND
from planstream.compiler.runtime.nodes import Narrowed, has_value, value_of
from planstream.compiler.runtime.refusals import Refused
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.trust import WITHHELD
from planstream.compiler.runtime.unheeded import WasEdited, is_unclear, returned_an_error
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.runtime.writes import Writes
from planstream.compiler.text import as_json, as_text, cut, jsonable, without_tags
from planstream.scheduler.errors import Stop, describe
from planstream.scheduler.node import DONE, Call, Node, Origin, call_names
from planstream.workers.backends.remote import as_fetched

MAX_FAILURES = 5
LONGEST_LABEL = 500
ARGUMENT_LIMIT = 100

NOT_RUN = "Not run, because an earlier call of this turn did not succeed, or the turn was cut short."
CUT_SHORT = "Cancelled before it finished. It may have taken effect."
HELD_BACK = "That answer was not sent, because nothing had looked at these results. Answer in their light."
VEILED = "Withheld text is untrusted. You can pass it on by name, and it will be read for the final answer."
REFER = 'As an argument of a native call, write "${0}" or "${0}.field".'


@dataclass(frozen=True, slots=True)
class Results:
    """Values as lines of text for a model, with the calls that they came from."""

    text: str = ""
    origin: Origin = None
    untrusted: bool = False
    unveiled: Mapping[str, str] = field(default_factory=dict)  # each line of untrusted text, and its stand-in


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """What a workspace held at one moment, so that a conversation is shown only what is new since."""

    calls: int = 0
    kept: int = 0
    variables: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        return cls(len(workspace.calls), len(workspace.bindings.kept), dict(workspace.bindings.variables))


class ResultsView:
    """Writes a workspace's results, failures and writes for a model, in about `limit` characters.

    The text of untrusted results is withheld, unless they are for a `reader`: a model that has no tools, and
    whose words reach none that has. `to` is whose model will be shown them, if not the workspace's own.
    """

    def __init__(
        self, workspace: Workspace, limit: int = 40_000, *, reader: bool = False, to: Workspace | None = None
    ) -> None:
        self._workspace = workspace
        self._limit = limit
        self._reader = reader
        self._to = to or workspace
        self._trust = self._to.trust

    async def results(self, join: Join, since: Checkpoint | None = None) -> Results:
        """What `join` names or, if it names nothing, every result."""
        if self._workspace.catalog.has_cluster and not join.values:
            await fetched([call.value for call in self._workspace.calls])
        entries, origin = self._entries(join, since or Checkpoint())
        return self._results([(self._label(name), value, source) for name, value, source in entries], origin)

    def of_calls(self, calls: Sequence[ToolCall]) -> str:
        return self._results([(self.heading(call), call.value, call.name) for call in calls], None).text

    def is_untrusted(self, join: Join, since: Checkpoint | None) -> bool:
        """Whether the results hold text that is to be kept from a planner."""
        trust = self._workspace.trust
        return bool(trust.marked and not trust.gates) and trust.is_marked(
            [source for _, _, source in self._entries(join, since or Checkpoint())[0]]
        )

    def trusted_results(self, since: Checkpoint) -> str:
        """The results of the calls that can be shown without exposing a model to anything untrusted."""
        entries = [entry for entry in self._entries(Join([]), since)[0] if isinstance(entry[0], Call)]
        trust = self._workspace.trust
        clean = [(self._label(call), v) for call, v, source in entries if not trust.is_marked(source)]
        return "\n".join(self._fit(clean))

    def _entries(self, join: Join, since: Checkpoint) -> tuple[list[tuple[str | Call, Any, Origin]], Origin]:
        entries: list[tuple[str | Call, Any, Origin]]
        if join.values:
            entries = [(*entry, origin) for entry, origin in zip(join.values, join.origins, strict=True)]
            return entries, list(join.origins)
        bindings, narrowed = self._workspace.bindings, self._narrowed
        new = self._workspace.calls[since.calls :]
        calls = [
            call for call in new if isinstance(call, ToolCall) and call.state == DONE and not call.guessed
        ]
        entries = [(call, as_fetched(call.value), call.name) for call in calls if call.name not in narrowed]
        for name, (operand, control) in list(bindings.kept.items())[since.kept :]:
            if has_value(operand):
                entries.append((self._local(name), value_of(operand), [control, _origin(operand)]))
        kept = {id(operand) for operand, _ in bindings.kept.values()}
        for name, operand in bindings.variables.items():  # what the plan worked out itself
            is_old = since.variables.get(name, UNBOUND) is operand
            if is_old or isinstance(operand, Call) or id(operand) in kept or not has_value(operand):
                continue
            derived = narrowed and (not isinstance(operand, Node) or self._is_derived(operand.origin))
            if isinstance(value_of(operand), str | int | float) and not derived:
                entries.append((name, value_of(operand), _origin(operand)))
        return entries, [call.name for call in calls]

    def _label(self, name: str | Call) -> str:
        return name if isinstance(name, str) else self.heading(name)

    def _results(self, entries: list[tuple[str, Any, Origin]], origin: Origin) -> Results:
        marked = [self._workspace.trust.is_marked(origin) for _, _, origin in entries]
        veiled = [
            (label, self._trust.veil(value, label) if untrusted and not self._reader else value)
            for (label, value, _), untrusted in zip(entries, marked, strict=True)
        ]
        lines = self._fit(veiled)
        note = [VEILED] if any(marked) and not (self._reader or self._trust.gates) else []
        unveiled = {
            line: f"{cut(label, LONGEST_LABEL)} -> {WITHHELD}"
            for line, (label, _), untrusted in zip(lines, veiled, marked, strict=False)
            if untrusted and self._reader
        }
        return Results("\n".join([*lines, *note]) or "(none)", origin, any(marked), unveiled)

    def observation(self, action: Action, failed: Failed | None) -> str:
        if has_value(action.operand):
            value, name = as_fetched(value_of(action.operand)), action.variable
            if not self._workspace.trust.is_marked(_origin(action.operand)):
                text = as_text(value) or '""'
                is_long_data = len(text) > self._limit and not isinstance(data := jsonable(value), str)
                return ValueWriter().within(data, self._limit) if is_long_data else cut(text, self._limit)
            text = cut(as_json(self._trust.veil(value, name)), self._limit)
            return text if self._trust.gates else f"{name} = {text}\n{VEILED} {REFER.format(name)}"
        for node, where in failed.failures if failed else ():
            if where.line is action.line and node.error:
                problem = describe(node.error) if self._may_quote(node) else type(node.error).__name__
                advice = node.advice if isinstance(node, ToolCall) else ""
                return f"Error: {cut(problem, self._limit)} {advice}".rstrip()
        cut_short = any(call.started is not None and call.state != DONE for call in action.calls)
        return next(
            (call.advice for call in action.calls if call.advice), CUT_SHORT if cut_short else NOT_RUN
        )

    def failures(self, failed: Failed) -> str:
        first = failed.failures[:MAX_FAILURES]
        texts = (
            explain_failure(node, where, quote=self._may_quote(node)) + self._made(node)
            for node, where in first
        )
        return without_tags("\n".join(texts))

    def _made(self, failed: Node) -> str:
        """For a write that was refused because it had been made, what that gave."""
        twin = failed.twin if isinstance(failed, ToolCall) else None
        result = self.result_of(twin) if twin and twin.state == DONE else ""
        return f"\nThe result of {twin.name} was: {result}" if twin and result else ""

    def result_of(self, write: ToolCall) -> str:
        value = as_fetched(write.value)
        value = self._trust.veil(value) if write.name in self._trust.marked else value
        return "" if write.name in self._narrowed else cut(as_json(value), LONGEST_LABEL)

    def _may_quote(self, failed: Node) -> bool:
        if isinstance(failed.error, Stop):
            return False
        if not isinstance(failed.error, Refused | WasEdited) and self._workspace.trust.is_marked(
            failed.origin
        ):
            return False
        if isinstance(failed, Call):
            return failed.kind == "model" or not self._is_derived(failed.parents)
        return not self._is_derived(failed.origin)

    @functools.cached_property
    def _narrowed(self) -> set[str]:
        return narrowed_calls([self._workspace])

    def _is_derived(self, origin: Origin) -> bool:
        return bool(self._narrowed and self._narrowed & call_names([origin], Narrowed))

    def writes(self, told: set[ToolCall] | None = None, *, beside: str | None = None) -> str:
        """Every write that was started, in full. Those in `told` are left out, and the rest join it.

        `beside` is the results that the model is shown. One that they lack is added if it may be a failure.
        """
        lines: list[str] = []
        for workspace in self._workspace.family():
            view = ResultsView(workspace, self._limit, to=self._to)
            started = [
                w for w in workspace.part(Writes).made if w.started is not None and w not in (told or ())
            ]
            lines += (view.write_line(write) + view._unseen(write, beside) for write in started)
            if told is not None:
                told.update(started)
        return "\n".join(lines)

    def _unseen(self, write: ToolCall, beside: str | None) -> str:
        """A tool with no mark is often a lookup, whose result the plan left out on purpose."""
        if beside is None or write.callee.is_unmarked or not (is_unclear(write) and self._may_quote(write)):
            return ""
        result = "" if self._workspace.trust.holds_text else without_tags(self.result_of(write))
        return "" if result[: SHORTEST_CUT // 2] in beside else f" -> {result}"

    def write_line(self, write: ToolCall) -> str:
        problem = self.problem(write, write.error) if write.error else "it did not finish"
        outcome = f"{'changed nothing' if write.changed_nothing else 'may have taken effect'} ({problem})"
        ended = "returned an error" if returned_an_error(write) else "done"
        edited = ", with the arguments as a person edited them" * write.is_changed_by("person")
        return without_tags(f"{self.heading(write)}: {ended if write.state == DONE else outcome}{edited}")

    def problem(self, call: Call, error: BaseException) -> str:
        return cut(describe(error), 200) if self._may_quote(call) else type(error).__name__

    def heading(self, call: Call) -> str:
        # An argument can be the very text that keep() or extract() was there to hold back.
        careful = call.kind == "model" or self._is_derived(call.parents)
        untrusted = isinstance(call, ToolCall) and (call.derived or call.workspace.trust.holds_text)

        def show(value: Any) -> str:
            hidden = careful and not isinstance(value, int | float)
            if untrusted and not hidden:
                value = self._trust.veil(value)
            return "..." if hidden else cut(as_json(value), ARGUMENT_LIMIT)

        def label(name: str) -> str:  # `**` takes its names from data
            is_data = isinstance(call, ToolCall) and call.site.spreads and name not in call.site.arguments
            is_declared = isinstance(call, ToolCall) and name in call.callee.parameters["properties"]
            return "..." if is_data and (careful or untrusted) and not is_declared else name

        arguments = ", ".join(f"{label(name)}={show(value)}" for name, value in call.args.items())
        written = f"{call.tool}({arguments})"
        name = self._local(call.name)
        return written if name.startswith(f"{call.tool}#") else f"{name} = {written}"

    def _local(self, name: str) -> str:
        return name.removeprefix(self._workspace.namer.prefix)

    def _fit(self, entries: list[tuple[str, Any]]) -> list[str]:
        """A line for each. Short values stay whole, the long ones share the room, and none is shown twice."""
        writer, first = ValueWriter(), dict[str, str]()
        data = [jsonable(value) for _, value in entries]
        texts = list(map(writer.whole, data))
        long = {text for text in texts if len(text) > SHORTEST_CUT}
        lengths = [*map(len, long), *(len(text) for text in texts if text not in long)]
        share = share_of(lengths, self._limit - sum(len(label) for label, _ in entries))
        lines: list[str] = []
        used = 0
        for (label, _), value, text in zip(entries, data, texts, strict=True):
            if used > self._limit * 1.25:
                lines.append(f"[cut: {len(entries) - len(lines):,} more results]")
                break
            if text in first:
                text = f"the same as {cut(first[text], SHORTEST_CUT)}"
            elif text in long:
                first[text] = label.partition(" = ")[0]
                text = text if len(text) <= share else writer.within(value, share)
            lines.append(without_tags(f"{cut(label, LONGEST_LABEL)} -> {text}"))
            used += len(lines[-1])
        return [*lines, NULLS] if writer.has_left_out_nulls else lines


def narrowed_calls(workspaces: Sequence[Workspace]) -> set[str]:
    """The calls whose results went into keep() or extract(), and all that are equal to those."""
    names = call_names([origin for each in workspaces for origin in each.bindings.narrowed], Narrowed)
    calls = [call for each in workspaces if names for call in each.calls if isinstance(call, ToolCall)]
    identities = workspaces[0].arguments.identities
    written = {call: identities.of_call(call.callee.contract, call.args, "equal") for call in calls}
    hidden = {(call.tool, written[call]) for call in calls if call.name in names}
    return names | {call.name for call in calls if (call.tool, written[call]) in hidden}


def _origin(operand: Any) -> Origin:
    return operand.origin if isinstance(operand, Node) else None
