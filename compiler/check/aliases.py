"""The alias check, which refuses a plan that relies on two variables being one list.

No value in a plan ever changes: `xs.append(v)` gives `xs` a new list. Python would also change
every other name for that list, and all that holds it. Such a name goes stale here, and reading
it is an error, so that the two meanings cannot be told apart.
"""

import ast
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from planstream.compiler.source import Line, Where


class Aliases:
    """A record of which variables would share a list in Python, and which of them have gone stale."""

    def __init__(self) -> None:
        self._holds: dict[str, set[str]] = {}  # variables whose very values are in this one
        self._holders: dict[str, set[str]] = {}  # the reverse; may have names since rebound
        self._within: dict[str, set[str]] = {}  # variables that this one was taken out of
        self._stale: dict[str, str] = {}
        self._loops: list[tuple[set[str], list[Callable[[], None]]]] = []

    def read(self, node: ast.expr, line: Line) -> None:
        if self._stale or self._loops:
            self._do(partial(self._read, set(_free_names(node)), Where.of(line, node)))

    def bind(self, names: Iterable[str], value: ast.expr, *, part: bool) -> None:
        """Note that `names` are assigned `value`.

        `part` if the names take parts of the value, as in a loop or an unpacking.
        """
        names = list(names)
        holds = set(_held(value)) - set(names)
        within = set(_containers(value, part)) | (holds if part else set())
        for name in names:
            self._do(partial(self._bind, name, set() if part else holds, within - {name}))

    def share(self, name: str, other: str) -> None:
        """Note that two variables are given the same value, as in `name = other = ...`."""
        self._do(partial(self._bind, name, {other}, {other}))

    def change(self, name: str, added: ast.expr, where: Where) -> None:
        if any(name in looped for looped, _ in self._loops):
            raise where.error(f"{name!r} cannot grow while a loop goes over it. Collect into a new list.")
        self._do(partial(self._change, name, set(_held(added)), where))

    def enter_loop(self, items: ast.expr) -> None:
        self._loops.append(({items.id} if isinstance(items, ast.Name) else set(), []))

    def leave_loop(self) -> None:
        for action in self._loops.pop()[1]:  # once more, as the second turn would
            action()

    def _do(self, action: Callable[[], None]) -> None:
        for _, actions in self._loops:
            actions.append(action)
        action()

    def _read(self, names: set[str], where: Where) -> None:
        for name in sorted(names & self._stale.keys()):
            raise where.error(
                f"{name!r} may share a list with {self._stale[name]!r}, which has grown since. A plan does "
                f"not share changes between variables: copy with list(...) first, or finish the list first."
            )

    def _bind(self, name: str, holds: set[str], within: set[str]) -> None:
        for holder in self._holders.pop(name, ()):
            self._holds.get(holder, set()).discard(name)
        for table in (self._stale, self._holds, self._within):
            table.pop(name, None)
        self._hold(name, holds)
        if within:
            self._within[name] = within

    def _hold(self, name: str, held: set[str]) -> None:
        for other in held:
            self._holds.setdefault(name, set()).add(other)
            self._holders.setdefault(other, set()).add(name)

    def _change(self, name: str, added: set[str], where: Where) -> None:
        self._read({name}, where)
        self._stale.update(dict.fromkeys(self.sharing(name), name))
        self._hold(name, added - {name})

    def sharing(self, name: str) -> set[str]:
        """The other variables that Python would change along with this one."""
        touched = _closure({name}, lambda n: self._within.get(n, ()))
        touched = _closure(
            touched, lambda n: (h for h in self._holders.get(n, ()) if n in self._holds.get(h, ()))
        )
        return touched - {name}


def _closure(names: set[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found, frontier = set(names), list(names)
    while frontier:
        new = set(neighbours(frontier.pop())) - found
        found |= new
        frontier += new
    return found


def _free_names(node: ast.expr) -> Iterator[str]:
    names = [n for n in ast.walk(node) if isinstance(n, ast.Name)]
    local = {n.id for n in names if isinstance(getattr(n, "ctx", None), ast.Store)}
    return (n.id for n in names if n.id not in local)


def _alternatives(node: ast.expr) -> list[ast.expr]:
    """The expressions whose own value `node` may give."""
    match node:
        case ast.IfExp(_, first, second):
            return [first, second]
        case ast.BoolOp(_, values) | ast.Call(ast.Name("attempt"), values):
            return values
    return []


def _held(node: ast.expr) -> Iterator[str]:
    match node:
        case ast.Name(name):
            yield name
        case ast.List(parts) | ast.Tuple(parts) | ast.Dict(_, parts):
            for part in parts:
                yield from _held(part)
        case ast.ListComp(part) | ast.DictComp(_, part):
            yield from _held(part)
    for alternative in _alternatives(node):
        yield from _held(alternative)


def _containers(node: ast.expr, through_copies: bool = False) -> Iterator[str]:
    match node:
        case ast.Name(name):
            yield name
        case ast.Call(ast.Name("sorted" | "reversed" | "list" | "tuple"), [whole, *_]) if through_copies:
            yield from _containers(whole, through_copies)
        case ast.Subscript(_, ast.Slice()) if not through_copies:
            pass  # a copy
        case (
            ast.Attribute(whole)
            | ast.Subscript(whole)
            | ast.Call(ast.Attribute(whole, "get" | "values" | "items"))
        ):
            yield from _containers(whole, True)
        case ast.Call(ast.Name("min" | "max" | "zip" | "enumerate"), parts):
            for part in parts:
                yield from _containers(part, True)
    for alternative in _alternatives(node):
        yield from _containers(alternative, through_copies)
