"""Recognises a write that a later plan tells word for word, although its arguments have other values.

`n = get(); pay(n - 10)` pays another amount each time that it runs, and is still the same write. Its telling
is a digest of its text, in which each variable stands for the telling of the expression that it was assigned.
So the names of variables do not matter, and `pay(a)` differs from `pay(b)` only if `a` and `b` do.

A change to a variable's list or dict counts as an assignment to it, a parameter stands for its argument, and
the name of a function for its body.
"""

import ast
import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

_NAME = re.compile(r"Name\(id='([^']*)'[^()]*(?:\(\))?\)")


class Tellings:
    """The tellings of one plan.

    Args:
        known: Those of the variables. It lasts from plan to plan.
        resolve: Gives the variable that a name means at this point in the text.
    """

    def __init__(self, known: dict[str, str], resolve: Callable[[str], str]) -> None:
        self.known = known
        self._resolve = resolve
        self._assigned: set[str] = set()

    def spell_out(self, *sources: ast.AST | str) -> str:
        def telling(name: re.Match[str]) -> str:
            return self.known.get(self._resolve(name[1]), name[1])

        with suppress(RecursionError, ValueError):  # the checks are about to refuse such an expression
            return " ".join(s if isinstance(s, str) else _NAME.sub(telling, ast.dump(s)) for s in sources)
        return ""

    def assign(self, variables: Iterable[str], text: str, *, in_block: bool) -> None:
        whole = _digest(text)
        for place, name in enumerate(variables):
            # A block may not run, and then the variable keeps what this plan gave it before.
            before = self.known.get(name, "") if in_block and name in self._assigned else ""
            self.known[name] = _digest(f"{whole} {place} {before}")
            self._assigned.add(name)

    def of_call(self, tool: str, arguments: Mapping[str, ast.expr]) -> str:
        return _digest(str([tool, *sorted((key, self.spell_out(node)) for key, node in arguments.items())]))


def telling_of_input(value: Any, digest: Callable[[Any], str]) -> str:
    """A number or a string counts as its literal, so a recipe tells a write just as a plan would."""
    return ast.dump(ast.Constant(value)) if type(value) in (str, int, float, bool) else digest(value)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=12).hexdigest()
