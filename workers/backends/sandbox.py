"""Runs Python in pydantic-monty: an interpreter in a process of its own, with no files and no network.

The code pauses at each call of a name that it does not define, and the host answers it.

This module also finds which calls of a piece of code are awaited. Only those get a future, so that a tool
works both with `await` and without it.
"""

import ast
import contextlib
import datetime
import importlib.util
import itertools
import os
import signal
import threading
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import anyio

from planstream.scheduler.errors import RunFailed
from planstream.workers.threads import on_thread

T = TypeVar("T")
Spans = set[tuple[int, int]]

MAX_PRINTED = 100_000  # characters
MAX_PAUSES = 1_000_000
LOST = "The sandbox was restarted, so all variables are gone."


@dataclass(frozen=True)
class Bounds:
    """The limits on the time and the memory that code in the sandbox may use."""

    seconds: float = 10  # of one piece of code's own work, not counting its tools
    memory: int = 256 * 2**20

    def __post_init__(self) -> None:
        if not (self.seconds > 0 and self.memory > 0):
            raise ValueError(f"seconds and memory must be above 0, not {self.seconds!r} and {self.memory!r}")
        if importlib.util.find_spec("pydantic_monty") is None:
            raise ValueError(
                "this needs planstream's `sandbox` extra, for the package pydantic-monty. "
                'In a clone of planstream, run: pip install ".[sandbox]"'
            )


@dataclass(slots=True)
class Outcome:
    """The value or the error of a host function that the code called. An error is raised inside the code."""

    value: Any = None
    error: BaseException | None = None

    def for_monty(self) -> Any:
        return {"exception": self.error} if self.error else {"return_value": self.value}


class Functions(Protocol):
    """The functions of the host that code in the sandbox may call."""

    kept: Collection[str]  # names that each piece of code gets back, if the one before assigned to them

    @property
    def names(self) -> Collection[str]: ...

    async def call(
        self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], future: int | None
    ) -> Outcome | None:
        """With a `future`, it may return None, and give the outcome from `one_of` later."""

    async def one_of(self, futures: Sequence[int]) -> tuple[int, Outcome]: ...


@dataclass(slots=True)
class Ended:
    """The outcome of running one piece of code: what it printed, and its value or its error."""

    printed: str
    value: Any = None  # of the last expression
    error: str = ""


class Sandbox:
    """An isolated Python interpreter that runs one piece of code after another.

    Variables last from one `run` to the next. Its clock stays at `now`, and `seed` seeds `random`.
    """

    def __init__(self, bounds: Bounds, seed: str, now: datetime.datetime) -> None:
        self._options: dict[str, Any] = {
            "limits": {
                "max_feed_duration_secs": bounds.seconds,
                "max_memory": bounds.memory,
                "max_suspensions": MAX_PAUSES,
            },
            "os_policy": {"datetime": now, "sleep": "zero", "random_start": {"seed": seed}},
        }
        self._lock = threading.Lock()  # a cancelled step's thread may still be using the session
        self._held = contextlib.ExitStack()
        self._session: Any = None
        self._pid: int | None = None
        self._closed = False
        self._awaited: dict[str, Spans] = {}  # by the name that the session gives each piece of code

    async def run(self, code: str, inputs: Mapping[str, Any], functions: Functions) -> Ended:
        import pydantic_monty as monty

        printed: list[str] = []
        room = MAX_PRINTED

        def on_print(stream: str, text: str) -> None:
            nonlocal room
            if room > 0:
                printed.append(text[:room])
                room -= len(text)

        self._awaited[f"<python-input-{len(self._awaited)}>"] = awaited_calls(code)
        inputs = {**inputs, **{name: _placeholder(name) for name in functions.kept}}
        try:
            pause = await self._step(
                lambda: self._opened().feed_start(code, inputs=inputs, print_callback=on_print)
            )
            while not isinstance(pause, monty.MontyComplete):
                pause = await self._step(await _resumption(pause, functions, self._awaited))
            return Ended("".join(printed), pause.output)
        except monty.MontyError as error:
            text = error.display() if hasattr(error, "display") else str(error)
            if isinstance(error, monty.MontyCrashedError) or isinstance(error.exception(), TimeoutError):
                await self._step(self._discard)  # its heap may be broken
                text = f"{text}\n{LOST}"
            return Ended("".join(printed), error=text)
        except Exception:  # of a host function, whose answer the code would wait for for ever
            await self._step(self._discard)
            raise

    async def close(self) -> None:
        self._closed = True
        if self._pid and self._lock.locked():
            with contextlib.suppress(OSError):
                os.kill(self._pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        with anyio.CancelScope(shield=True):
            await self._step(self._discard)

    async def _step(self, function: Callable[[], T]) -> T:
        def locked() -> T:
            with self._lock:
                return function()

        result: T = await on_thread(locked)
        return result

    def _opened(self) -> Any:
        import pydantic_monty as monty

        if self._closed:
            raise RunFailed("the sandbox is closed")
        if self._session is None:
            pool = self._held.enter_context(monty.Monty(min_processes=0, max_processes=1))
            self._session = self._held.enter_context(pool.checkout(**self._options))
            self._pid = self._session.worker_pid
        return self._session

    def _discard(self) -> None:
        self._session = self._pid = None
        self._awaited.clear()
        self._held.close()


def _placeholder(name: str) -> Callable[[], None]:
    def function() -> None:
        """Only its name crosses over, and a call of it pauses like any other."""

    function.__name__ = name
    return function


async def _resumption(pause: Any, functions: Functions, awaited: Mapping[str, Spans]) -> Callable[[], Any]:
    import pydantic_monty as monty

    if isinstance(pause, monty.FutureSnapshot):
        future, settled = await functions.one_of(pause.pending_call_ids)
        return lambda: pause.resume({future: settled.for_monty()})
    if isinstance(pause, monty.NameLookupSnapshot):
        if pause.variable_name not in functions.names:
            return pause.resume
        return lambda: pause.resume(value=_placeholder(pause.variable_name))
    if pause.is_os_function:
        resume: Callable[[], Any] = pause.resume_not_handled
        return resume
    name, outcome = pause.function_name, None
    if name in functions.names:
        awaits = (pause.position.start, pause.position.end) in awaited.get(pause.position.filename, ())
        outcome = await functions.call(name, pause.args, pause.kwargs, pause.call_id if awaits else None)
    else:
        outcome = Outcome(error=NameError(f"name {name!r} is not defined"))
    return lambda: pause.resume(outcome.for_monty() if outcome else {"future": ...})


_SCHEDULERS = ("gather", "create_task", "ensure_future", "wait_for", "run")


def awaited_calls(code: str) -> set[tuple[int, int]]:
    """Find the calls that the code awaits. Returns their starts and ends, in bytes of UTF-8."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set()  # the sandbox says what is wrong
    stack: list[ast.AST] = [n.value for n in nodes if isinstance(n, ast.Await)]
    stack += filter(_is_scheduler, nodes)
    lines = [0, 0, *itertools.accumulate(map(len, code.encode(errors="replace").splitlines(keepends=True)))]
    spans, names = set(), set()
    while stack:
        match node := stack.pop():
            case ast.Call() if _is_scheduler(node):
                stack += node.args
            case ast.Call(end_lineno=int(last), end_col_offset=int(end)):
                spans.add((lines[node.lineno] + node.col_offset, lines[last] + end))
            case ast.Starred(part) | ast.ListComp(part) | ast.GeneratorExp(part):
                stack.append(part)
            case ast.List(parts) | ast.Tuple(parts):
                stack += parts
            case ast.Name(name) if name not in names:
                names.add(name)
                stack += filter(None, (_given_to(name, other) for other in nodes))
    return spans


def _is_scheduler(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Attribute(ast.Name("asyncio"), name)):
            return name in _SCHEDULERS
        case ast.Call(ast.Name(name)):
            return name in ("gather", "create_task")
    return False


def _given_to(name: str, node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Assign([ast.Name(target)], value) | ast.Call(
            ast.Attribute(ast.Name(target), "append"), [value]
        ):
            return value if target == name else None
        case ast.For(ast.Name(target), items) | ast.comprehension(ast.Name(target), items):
            return items if target == name else None
    return None
