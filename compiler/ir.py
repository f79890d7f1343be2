"""A checked plan: the few forms that all of the language comes down to."""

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
    """What a part of a plan may do, known before it is known whether that part runs."""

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
    value: Any
    shape: Shape


@dataclass(slots=True)
class Var:
    name: str
    where: Where
    shape: Shape


@dataclass(slots=True)
class Apply:
    """A pure function of its operands. It takes the plan's `Cost` first."""

    function: Callable[..., Any]
    operands: list[Expr]
    where: Where
    shape: Shape


@dataclass(slots=True)
class Keep:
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
    name: str
    tool: AnyTool
    kind: Kind
    arguments: dict[str, Expr]
    where: Where
    shape: Shape
    after: tuple[str, ...] = ()  # variables to wait for without reading them


@dataclass(slots=True)
class Let:
    name: str
    value: Expr
    body: Expr
    shape: Shape


@dataclass(slots=True)
class Choose:
    test: Expr
    then: Expr
    otherwise: Expr
    uses: Uses
    where: Where
    shape: Shape


@dataclass(slots=True)
class Attempt:
    body: Expr
    default: Expr
    uses: Uses
    where: Where
    shape: Shape


@dataclass(slots=True)
class Unpack:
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
    """Statements that may still be arriving."""

    statements: list[Statement] = field(default_factory=list)
    closed: bool = False


@dataclass(slots=True)
class Assign:
    targets: list[Target]  # none, for a bare call
    value: Expr


@dataclass(slots=True)
class Append:
    name: str
    value: Expr
    where: Where


@dataclass(slots=True)
class If:
    test: Expr
    where: Where
    uses: Uses
    body: Block = field(default_factory=Block)
    otherwise: Block = field(default_factory=Block)


@dataclass(slots=True)
class For:
    target: Target
    items: Expr
    where: Where
    uses: Uses
    body: Block = field(default_factory=Block)


@dataclass(slots=True)
class End:
    kind: Literal["answer", "join"]
    values: list[tuple[str, Expr]]  # each with the text that named it
    where: Where


Statement: TypeAlias = Assign | Append | If | For | End
