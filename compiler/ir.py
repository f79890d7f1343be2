"""The intermediate representation (IR) of a checked plan: the few forms that all of the language comes down
to.

The checks build it, and lowering turns it into nodes. In these classes, `where` is a place in the plan's
text, and `shape` is what is known of a value before it exists.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from planstream.compiler.shapes import Shape
from planstream.compiler.source import Where
from planstream.scheduler.node import Kind
from planstream.workers.tool import AnyTool


@dataclass(slots=True)
class Uses:
    """A summary of what a part of a plan may read, assign and do.

    It is known before it is known whether that part runs.
    """

    names: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    narrowed: set[str] = field(default_factory=set)  # variables that go into keep() or extract()
    writes: set[str | None] = field(default_factory=set)  # resources; None may be any
    calls: bool = False
    ends: bool = False
    size: int = 0

    def include(self, other: Uses) -> None:
        self.names |= other.names
        self.assigned |= other.assigned
        self.narrowed |= other.narrowed
        self.writes |= other.writes
        self.calls |= other.calls
        self.ends |= other.ends
        self.size += other.size


@dataclass(slots=True)
class Const:
    """An expression whose value is already known, such as a literal."""

    value: Any
    shape: Shape


@dataclass(slots=True)
class Var:
    """An expression that reads a variable."""

    name: str
    where: Where
    shape: Shape


@dataclass(slots=True)
class Apply:
    """An expression that applies a pure function to operands. The function takes the plan's `Cost` first."""

    function: Callable[..., Any]
    operands: list[Expr]
    where: Where
    shape: Shape


@dataclass(slots=True)
class Keep:
    """A `keep(...)` expression, which narrows a value to some of its fields."""

    name: str
    projection: Apply
    shape: Shape


@dataclass(slots=True)
class Collect:
    """A list or a tuple, whose items can be used one by one before they all exist."""

    items: list[Expr]
    kind: type[list[Any]] | type[tuple[Any, ...]]
    shape: Shape


@dataclass(slots=True)
class Invoke:
    """An expression that calls a tool."""

    name: str
    tool: AnyTool
    kind: Kind
    arguments: dict[str, Expr]
    where: Where
    shape: Shape
    after: tuple[str, ...] = ()  # variables to wait for without reading them
    again: bool = False  # it is meant to run although an equal call has
    telling: str = ""  # of a write; see `check.tellings`


@dataclass(slots=True)
class Let:
    """An expression that evaluates `value` once, under a name that `body` may use several times."""

    name: str
    value: Expr
    body: Expr
    shape: Shape


@dataclass(slots=True)
class Choose:
    """A conditional expression. Only the arm that `test` picks is evaluated."""

    test: Expr
    then: Expr
    otherwise: Expr
    uses: Uses
    where: Where
    shape: Shape


@dataclass(slots=True)
class Attempt:
    """An `attempt(...)` expression, which gives `default` if `body` fails."""

    body: Expr
    default: Expr
    uses: Uses
    where: Where
    shape: Shape


@dataclass(slots=True)
class Unpack:
    """An assignment target with several parts, as in `a, *rest = ...`. `star` is the starred part's index."""

    targets: list[Target]
    star: int | None
    where: Where


@dataclass(slots=True)
class Clause:
    """One `for` of a comprehension or, with no target, one `if`."""

    target: Target | None
    value: Expr


@dataclass(slots=True)
class Each:
    """A comprehension. In a `lazy` one a failure becomes an item, raised only if it is reached."""

    clauses: list[Clause]
    element: Expr
    lazy: bool
    uses: Uses
    where: Where
    shape: Shape


Expr: TypeAlias = Const | Var | Apply | Keep | Collect | Invoke | Let | Choose | Attempt | Each
Target: TypeAlias = str | Unpack


@dataclass(slots=True)
class Block:
    """A sequence of statements. More of them may arrive until it is `closed`."""

    statements: list[Statement] = field(default_factory=list)
    closed: bool = False


@dataclass(slots=True)
class Assign:
    """A statement that evaluates an expression and assigns it to its targets."""

    targets: list[Target]  # none, for a bare call
    value: Expr


@dataclass(slots=True)
class Append:
    """A statement that adds an item to the list in a variable, as in `xs.append(v)`."""

    name: str
    value: Expr
    where: Where


@dataclass(slots=True)
class If:
    """An `if` statement. `otherwise` holds its `elif` or `else`."""

    test: Expr
    where: Where
    uses: Uses
    body: Block = field(default_factory=Block)
    otherwise: Block = field(default_factory=Block)


@dataclass(slots=True)
class For:
    """A `for` statement."""

    target: Target
    items: Expr
    where: Where
    uses: Uses
    body: Block = field(default_factory=Block)


@dataclass(slots=True)
class End:
    """An `answer(...)` or `join(...)` statement, which ends the plan."""

    kind: Literal["answer", "join"]
    values: list[tuple[str, Expr]]  # each with the text that named it
    where: Where


Statement: TypeAlias = Assign | Append | If | For | End
