"""A cache of plans for tasks that recur, so that those tasks need no planner.

One plan cannot tell a parameter from a coincidence: the 2 of `round(x, 2)` may be in the task too. So a
plan is used for new values only once the planner has written it twice, for tasks that differed in just
those values, and the two plans differed in just the same way.

That is still a guess: the planner may know a rule for other values, such as a cap on refunds. So a plan that
writes is used again only for the very same task.
"""

import re
import threading
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from planstream.compiler.catalog import Catalog
from planstream.compiler.templates import form_of, steps_of, template_of, variables_of

Value = str | int | float

EXAMPLES_KEPT = 8  # for each wording
_VALUE = re.compile(
    r'"(?P<quoted>[^"\n]+)"'
    r"|(?<![\w.@-])(?P<code>(?=[\w.@-]*[\d@])\w+(?:[.@-]\w+)*)"
    r"|(?P<name>\b[^\W\d_]+(?![\w@]))"
)
_NUMBER = re.compile(r"(?:0|[1-9][0-9]{0,17})(\.[0-9]{1,9})?")


@dataclass(frozen=True, slots=True)
class _Example:
    """One plan that the planner wrote, with the values that its task held."""

    values: tuple[Value, ...]
    plan: str


@dataclass(frozen=True, slots=True)
class _Pattern:
    """A reusable plan that was learnt from examples, with the values of a task that must match for it to
    apply.
    """

    fixed: dict[int, Value]  # by their place among the task's values
    plan: str  # the others are its variables


@dataclass(slots=True)
class _Wording:
    """The examples and patterns for tasks that are worded alike and differ only in their values."""

    examples: deque[_Example] = field(default_factory=lambda: deque(maxlen=EXAMPLES_KEPT))
    patterns: deque[_Pattern] = field(default_factory=lambda: deque(maxlen=EXAMPLES_KEPT))


class PlanCache:
    """A cache that learns the plans of recurring tasks, so that they can run without a call to the planner.

    Give it to `Compiler(cache=...)`. It lives in memory, and several agents may share it.

    Args:
        size: How many wordings of a task it keeps. The least recently used goes first.

    Attributes:
        hits: Tasks that it had a plan for.
        misses: Tasks that it had none for.
    """

    def __init__(self, size: int = 1024) -> None:
        if not isinstance(size, int) or size < 1:
            raise ValueError(f"size must be a whole number, 1 or more, not {size!r}")
        self.hits = 0
        self.misses = 0
        self._size = size
        self._wordings: OrderedDict[Hashable, _Wording] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, context: Hashable, task: str) -> str | None:
        words, values = _split(task)
        with self._lock:
            plan = None
            if wording := self._wordings.get((context, words)):
                self._wordings.move_to_end((context, words))
                plan = next(_plans_for(wording, values), None)
            self.hits += plan is not None
            self.misses += plan is None
        return plan

    def learn(self, context: Hashable, task: str, reply: str, catalog: Catalog) -> None:
        words, values = _split(task)
        with suppress(ValueError), self._lock:  # a plan that cannot be compared is not kept
            plan = steps_of(reply, catalog.callables)
            variables_of(plan)
            called = [
                tool for name, tool in catalog.tools.items() if re.search(rf"{re.escape(name)}\b", plan)
            ]
            if not called:
                return
            wording = self._wordings.setdefault((context, words), _Wording())
            new, only_reads = _Example(values, plan), all(tool.effect == "read" for tool in called)
            for old in wording.examples if only_reads else ():
                varied = [i for i, value in enumerate(values) if value != old.values[i]]
                if pattern := _common_to(old, new, varied):
                    wording.patterns.append(pattern)
                    break
            wording.examples.append(new)
            if len(self._wordings) > self._size:
                self._wordings.popitem(last=False)

    def forget(self, context: Hashable, task: str) -> None:
        with self._lock:
            self._wordings.pop((context, _split(task)[0]), None)


def _split(task: str) -> tuple[tuple[str, ...], tuple[Value, ...]]:
    """The task's wording, and the value of each number, code, capitalised word and quotation.

    The wording holds the form of each, such as 9999 or A-99: a sum ten times as large is another task.
    """
    words: list[str] = []
    kinds: list[str] = []
    values: list[Value] = []
    end = 0
    for match in _VALUE.finditer(task):
        kind = match.lastgroup or ""
        text = match[kind]
        if kind == "name" and (not text[0].isupper() or match.start() == 0):
            continue
        gap, end = task[end : match.start()], match.end()
        form = "Name" if kind == "name" else '""' if kind == "quoted" else _form(text)
        if kind == "name" and gap == " " and kinds[-1:] == ["name"]:
            values[-1], words[-1] = f"{values[-1]} {text}", f"{words[-1]} {form}"
            continue
        values.append(_number_or_text(text) if kind == "code" else text)
        words += [gap, f"{type(values[-1]).__name__} {form}"]
        kinds.append(kind)
    return (*words, task[end:]), tuple(values)


def _number_or_text(code: str) -> Value:
    """A number only if it is written out again as it was: 3.10 may be a version."""
    if not (match := _NUMBER.fullmatch(code)):
        return code
    number: Value = float(code) if match[1] else int(code)
    return number if str(number) == code else code


def _form(code: str) -> str:
    """Only its digits may vary, since its letters may be a unit: 5kg. Of an address, the mailbox may."""
    if "@" in code:
        return "@" + code.rpartition("@")[2]
    return re.sub(r"\d", "9", code) + (" from zero" if code.startswith("0") else "")


def _common_to(old: _Example, new: _Example, varied: list[int]) -> _Pattern | None:
    templates = []
    for example in (old, new):
        texts = [str(value) for value in example.values]
        if any(texts.count(texts[i]) > 1 for i in varied):
            return None
        template = template_of(example.plan, {_variable(i): example.values[i] for i in varied})
        if len(template.computed_with) < len(varied):
            return None
        templates.append(template.text)
    first, second = templates
    if not varied or form_of(first) != form_of(second):
        return None
    # A joiner reads the names of variables, and `oslo_size` would mislead it about Rome.
    answers = "join(" not in second and any(row.startswith("answer(") for row in second.split("\n"))
    if not answers and variables_of(first) != variables_of(second):
        return None
    return _Pattern({i: value for i, value in enumerate(new.values) if i not in varied}, second)


def _plans_for(wording: _Wording, values: tuple[Value, ...]) -> Iterator[str]:
    yield from (example.plan for example in wording.examples if example.values == values)
    for pattern in wording.patterns:
        if all(values[i] == value for i, value in pattern.fixed.items()):
            given = [f"{_variable(i)} = {v!r}" for i, v in enumerate(values) if i not in pattern.fixed]
            yield "\n".join([*given, pattern.plan])


def _variable(place: int) -> str:
    return f"given{place + 1}"
