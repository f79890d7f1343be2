"""Recognises a write that a later plan tells word for word, although its arguments have other values.

`n = get(); pay(n - 10)` pays another amount each time that it runs, and is still the same write. Its telling
is a digest of its text, in which each variable stands for the telling of the expression that it was assigned.
So the names of variables do not matter, and `pay(a)` differs from `pay(b)` only if `a` and `b` do.
"""

import ast
import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

_NAME = re.compile(r"Name\(id='([^']*)'[^()]*(?:\(\))?\)")


class Tellings:
    """The tellings of one plan. `known` has those of the variables, and lasts from plan to plan."""

    def __init__(self, known: dict[str, str]) -> None:
        self._known = known
        self._assigned: set[str] = set()
        self.outermost: ast.expr | None = None  # the expression that is being checked

    def assign(self, names: Iterable[str], sources: Iterable[ast.expr], *, in_block: bool) -> None:
        text = " ".join(_spelt_out(source, self._known) for source in sources)
        for place, name in enumerate(names):
            # A block may not run, and then the variable keeps what this plan gave it before.
            before = self._known[name] if in_block and name in self._assigned else ""
            self._known[name] = _digest(f"{text} {place} {before}")
            self._assigned.add(name)

    def of_call(self, tool: str, arguments: Mapping[str, ast.expr]) -> str:
        known = self._known
        for node in ast.walk(self.outermost) if self.outermost else ():
            if isinstance(node, ast.comprehension):
                targets = [target.id for target in ast.walk(node.target) if isinstance(target, ast.Name)]
                items = _spelt_out(node.iter, known)
                known = known | {name: _digest(f"{items} {place} ") for place, name in enumerate(targets)}
        return _digest(
            str([tool, *sorted((key, _spelt_out(node, known)) for key, node in arguments.items())])
        )


def telling_of_input(value: Any, digest: Callable[[Any], str]) -> str:
    """A number or a string counts as its literal, so a recipe tells a write just as a plan would."""
    return ast.dump(ast.Constant(value)) if type(value) in (str, int, float, bool) else digest(value)


def _spelt_out(node: ast.expr, known: Mapping[str, str]) -> str:
    with suppress(RecursionError):  # the checks are about to refuse such an expression
        return _NAME.sub(lambda name: known.get(name[1], name[1]), ast.dump(node))
    return ""


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=12).hexdigest()
