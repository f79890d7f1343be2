"""The options that a tool may be given, and their checks."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any, Literal, TypeAlias, TypedDict

from planstream.workers.limiter import Limiter

Effect: TypeAlias = Literal["read", "write"]


class CallOptions(TypedDict, total=False):
    """The keyword options that say how a tool's calls are made. `tool` describes each."""

    effect: Effect | None
    resource: str | None
    returns: Any
    example: Any
    fails_if: Callable[[Any], object] | Literal[False] | None
    timeout: float | None
    retries: int
    idempotent: bool
    repeatable: bool
    concurrency: int | None
    rate: str | None
    limiter: Limiter | None
    cache: float | None
    hedge: float | None
    reflect: bool
    approval: bool | Callable[..., object]
    untrusted: bool
    external: bool
    worker: Literal["process"] | Executor | Any


class ToolOptions(CallOptions, total=False):
    """All the keyword options of a tool: those of its calls, and its name."""

    name: str


def check_option_names(options: object) -> None:
    if not isinstance(options, Mapping):
        raise TypeError('options must be given by name, such as {"effect": "read"}')
    known = ToolOptions.__annotations__
    if unknown := options.keys() - known.keys():
        raise TypeError(f"unknown tool option {min(unknown)!r}. Use: {', '.join(known)}")


def check_options(options: ToolOptions) -> None:
    check_option_names(options)
    effect, retries = options.get("effect"), options.get("retries", 0)
    if effect not in ("read", "write", None):
        raise ValueError(f"effect must be 'read', 'write' or None, not {effect!r}")
    if not (isinstance(retries, int) and retries >= 0):
        raise ValueError(f"retries must be a whole number, 0 or more, not {retries!r}")
    if not isinstance(options.get("limiter"), Limiter | None):
        raise TypeError('limiter must be a Limiter, such as Limiter(rate="10/s")')
    fails_if = options.get("fails_if")
    if not (fails_if in (None, False) or callable(fails_if)) or inspect.iscoroutinefunction(fails_if):
        raise TypeError(f"fails_if must be a plain function of the result, or False, not {fails_if!r:.60}")
    if isinstance(returns := options.get("returns"), str | list | tuple | int):
        raise TypeError(f"returns must be a type, such as list[Order], or a JSON Schema, not {returns!r:.60}")
    approval = options.get("approval", False)
    if not (isinstance(approval, bool) or callable(approval)) or inspect.iscoroutinefunction(approval):
        raise TypeError(
            f"approval must be True or False, or a plain function of the arguments, not {approval!r:.60}"
        )
    for name in ("idempotent", "repeatable", "reflect", "untrusted", "external"):
        if not isinstance(flag := options.get(name, False), bool):
            raise TypeError(f"{name} must be True or False, not {flag!r:.60}")
    for name in ("worker", "timeout", "retries", "hedge", "cache") if options.get("external") else ():
        if options.get(name):
            raise ValueError(f"an external tool is not run by planstream, so it takes no {name}")
    for name in ("timeout", "hedge", "cache"):
        seconds = options.get(name)
        if seconds is None:
            continue
        if type(seconds) not in (int, float) or not (seconds > 0 or (name, seconds) == ("cache", 0)):  # type: ignore[operator]
            raise ValueError(f"{name} must be a number of seconds above 0, not {seconds!r}")
        if name != "timeout" and effect != "read":
            raise ValueError(f'{name} would skip or repeat calls, which is safe only with effect="read"')
