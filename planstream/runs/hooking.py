"""Checks the hooks that a user gives to an agent, and attaches them to its scope."""

import inspect
from collections.abc import Iterable, Sequence

from planstream.compiler.runtime.hooks import Hooks
from planstream.runs import tool_hooks

_METHODS = {"wrap_model": "request", "wrap_tool": "call"}


def checked_hooks(hooks: Iterable[object]) -> list[object]:
    """A hook that would never be called is an error, since it may be a guard."""
    if not isinstance(hooks, Iterable) or isinstance(hooks, str):
        raise TypeError(f"hooks must be a list, such as hooks=[Guard()], not {hooks!r:.60}")
    for hook in (hooks := list(hooks)):
        if isinstance(hook, type):
            raise TypeError(f"a hook is an object, and not a class. Write {hook.__name__}().")
        if not (names := [name for name in _METHODS if hasattr(hook, name)]):
            raise TypeError(f"the hook {hook!r:.60} has neither a wrap_model nor a wrap_tool method")
        for name in names:
            if not inspect.iscoroutinefunction(getattr(hook, name)):
                raise TypeError(
                    f"write `async def {name}(self, {_METHODS[name]}, call_next)` in {type(hook).__name__}, "
                    f"and have it return `await call_next({_METHODS[name]})` or something in its place"
                )
    return hooks


def attach_hooks(own: Sequence[object], hooks: Hooks) -> None:
    """An agent's hooks go inside those of its caller. One that both have runs once."""
    hooks.given = [*hooks.given, *(hook for hook in own if all(hook is not outer for outer in hooks.given))]
    if any(hasattr(hook, "wrap_tool") for hook in hooks.given):
        hooks.wrap = tool_hooks.wrap
