"""The intermediate representation (IR) of a checked plan: the few forms that all of the language comes down
to.

The checks build it, and lowering turns it into nodes. In these classes, `where` is a place in the plan's
text, `shape` is what is known of a value before it exists, and `kin` says which other values it may be.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Final, Literal, NamedTuple, TypeAlias

from planstream.compiler.kin import Kin
from planstream.compiler.shapes import Shape
from planstream.compiler.source import Where
from planstream.scheduler.node import Kind
from planstream.workers.tool import AnyTool

JUMP: Final = "%jump"  # the variable that holds a jump until it lands. No name in a plan has a %.


class Exit(enum.Enum):
    """A way to leave a block before its end."""

    BREAK = enum.auto()
    CONTINUE = enum.auto()
    RETURN = enum.auto()
    END = enum.auto()  # an answer or a join inside a try, which must first get through that try


@dataclass(slots=True)
class Uses:
    """A summary of what a part of a plan may read, assign and do.

    It is known before it is known whether that part runs. `since` counts the assignments and changes that
    the plan's text has before it.
    """

    names: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    rebound: set[str] = field(default_factory=set)  # those that may get another object, which += does not
    narrowed: set[str] = field(default_factory=set)  # variables that go into keep() or extract()
    changes: set[tuple[str | None, Kin]] = field(default_factory=set)  # each with its variable, if it is one
    exits: set[Exit] = field(default_factory=set)
    raises: set[type[Exception]] = field(default_factory=set)
    writes: set[str | None] = field(default_factory=set)  # resources; None may be any
    calls: bool = False
    ends: bool = False
    size: int = 0
    since: int = 0

    def include(self, other: Uses) -> None:
        self.names |= other.names
        self.assigned |= other.assigned
        self.rebound |= other.rebound
        self.narrowed |= other.narrowed
        self.changes |= other.changes
        self.exits |= other.exits
        self.raises |= other.raises
        self.writes |= other.writes
        self.calls |= other.calls
        self.ends |= other.ends
        self.size += other.size

    def may_change(self, kin: Kin | None) -> bool:
        return kin is not None and any(changed.root is kin.root for _, changed in self.changes)

    def may_change_items(self, items: Expr) -> bool:
        """Whether it may change what a loop goes over, which Python sees through a view such as `zip`."""
        if isinstance(items, Apply) and items.view:
            return any(map(self.may_change_items, items.operands))
        return self.may_change(items.kin)


@dataclass(slots=True)
class Const:
    """An expression whose value is already known, such as a literal."""

    value: Any
    shape: Shape
    kin: ClassVar[None] = None


@dataclass(slots=True)
class Var:
    """An expression that reads a variable."""

    name: str
    where: Where
    shape: Shape
    kin: Kin


@dataclass(slots=True)
class Apply:
    """An expression that applies a pure function to operands. The function takes the plan's `Cost` first.

    Attributes:
        depth: How many levels of its operands the function looks at.
        view: 1 or -1 if Python would go through the operands lazily, forwards or backwards, as `zip` does.
    """

    function: Callable[..., Any]
    operands: list[Expr]
    where: Where
    shape: Shape
    depth: int
    kin: Kin | None
    view: int = 0


@dataclass(slots=True)
class Change:
    """An expression that changes its first operand in place, as `xs.pop()` and `d[k] = v` do.

    Attributes:
        depth: How many levels of the other operands the function looks at.
        is_update: It is an operator such as `+=`, which gives a new value if the old one cannot change.
    """

    function: Callable[..., Any]
    operands: list[Expr]
    where: Where
    shape: Shape
    depth: int
    kin: Kin | None
    is_update: bool = False


@dataclass(slots=True)
class Clock:
    """An expression that reads the clock or, if it has `seconds`, sleeps. `name` is its key in a journal."""

    name: str
    seconds: Expr | None
    where: Where
    shape: Shape
    kin: ClassVar[None] = None


@dataclass(slots=True)
class Inline:
    """A call of a function that the plan has defined. Each call has its own copy of the body."""

    arguments: dict[str, Expr]  # by the variable that each is given to
    body: Block
    uses: Uses
    shape: Shape
    kin: Kin | None
    text: str = ""  # of the call, which tells the writes in this copy from those in another


@dataclass(slots=True)
class Keep:
    """A `keep(...)` expression, which narrows a value to some of its fields."""

    name: str
    projection: Apply
    shape: Shape
    kin: ClassVar[None] = None


@dataclass(slots=True)
class Collect:
    """A list or a tuple, whose items can be used one by one before they all exist."""

    items: list[Expr]
    kind: type[list[Any]] | type[tuple[Any, ...]]
    shape: Shape
    kin: Kin | None


@dataclass(slots=True)
class Invoke:
    """An expression that calls a tool."""

    name: str
    tool: AnyTool
    kind: Kind
    arguments: dict[str, Expr]
    where: Where
    shape: Shape
    again: bool = False  # it is meant to run although an equal call has
    text: str = ""  # of a write in Python, in one form however it was spaced or its arguments were passed
    variable: str = ""  # the one that it gives, if any
    may_retry: bool = False  # it is in a try or a while, where it could repeat a write that failed
    after: tuple[str, ...] = ()  # variables to wait for without reading them
    spreads: tuple[str, ...] = ()  # the arguments that followed `**`, each of which is a dict of others
    kin: ClassVar[None] = None


@dataclass(slots=True)
class Let:
    """An expression that evaluates `value` once, under a name that `body` may use several times."""

    name: str
    value: Expr
    body: Expr
    shape: Shape
    kin: Kin | None


@dataclass(slots=True)
class Named:
    """A `name := value` expression."""

    name: str
    value: Expr
    shape: Shape
    kin: Kin | None


@dataclass(slots=True)
class Choose:
    """A conditional expression. Only the arm that `test` picks is evaluated."""

    test: Expr
    then: Expr
    otherwise: Expr
    uses: Uses
    where: Where
    shape: Shape
    kin: Kin | None


@dataclass(slots=True)
class Attempt:
    """An `attempt(...)` expression, which gives `default` if `body` fails."""

    body: Expr
    default: Expr
    uses: Uses
    where: Where
    shape: Shape
    kin: Kin | None


@dataclass(slots=True)
class Unpack:
    """An assignment target with several parts, as in `a, *rest = ...`. `star` is the starred part's index."""

    targets: list[Target]
    star: int | None
    where: Where
    kin: Kin


@dataclass(slots=True)
class Store:
    """An assignment target that is an item, as in `d[k] = ...`. `change` finds the value in `name`."""

    name: str
    change: Change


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
    kin: Kin | None


Expr: TypeAlias = (
    Const
    | Var
    | Apply
    | Change
    | Keep
    | Collect
    | Invoke
    | Clock
    | Inline
    | Let
    | Named
    | Choose
    | Attempt
    | Each
)
Target: TypeAlias = str | Unpack | Store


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
class Jump:
    """A `break`, a `continue`, or a `return` with its value."""

    exit: Exit
    value: Expr | None = None


@dataclass(slots=True)
class Raise:
    """A `raise` statement."""

    error: Expr
    where: Where


@dataclass(slots=True)
class Compound:
    """A statement that has blocks. `uses` is complete once the last of them, `otherwise`, is closed."""

    where: Where
    uses: Uses
    body: Block = field(default_factory=Block, kw_only=True)
    otherwise: Block = field(default_factory=Block, kw_only=True)


@dataclass(slots=True)
class If(Compound):
    """An `if` statement. `otherwise` holds its `elif` or `else`."""

    test: Expr


@dataclass(slots=True)
class Rest(Compound):
    """The statements of a block that follow one which may jump. They run only if it did not."""


@dataclass(slots=True)
class For(Compound):
    """A `for` statement. If it `may_stop`, each turn waits to learn whether the one before left the loop."""

    target: Target
    items: Expr
    may_stop: bool = False


@dataclass(slots=True)
class While(Compound):
    """A `while` statement."""

    test: Expr


class Handler(NamedTuple):
    """An `except` clause: the names of the classes that it catches, and the variables given the error."""

    classes: frozenset[str]
    variables: list[str]
    body: Block


@dataclass(slots=True)
class Try(Compound):
    """A `try` statement. An ending inside it takes effect on leaving the one that `is_outermost`."""

    is_outermost: bool
    handlers: list[Handler] = field(default_factory=list)
    final: Block = field(default_factory=Block)


@dataclass(slots=True)
class End:
    """An `answer(...)` or `join(...)` statement, which ends the plan.

    Attributes:
        is_jump: It is inside a try, which may yet catch an earlier failure or have a `finally`.
        rewind: If text may follow it, makes the checks forget what that text told them. It gives the
            variables whose shapes can no longer be trusted.
    """

    kind: Literal["answer", "join"]
    values: list[tuple[str, Expr]]  # each with the text that named it
    where: Where
    is_jump: bool = False
    rewind: Callable[[], set[str]] | None = None


Statement: TypeAlias = Assign | Jump | Raise | If | Rest | For | While | Try | End
