"""The symbol table that the checks keep while they read a plan, and the names that they give to calls."""

import ast
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from planstream.compiler.catalog import RESERVED, Catalog
from planstream.compiler.check.kinship import Kinship
from planstream.compiler.ir import Uses
from planstream.compiler.kin import Kin
from planstream.compiler.shapes import Shape, after_changes, either
from planstream.compiler.source import Line, Where


class Namer:
    """The source of unique names for calls, such as `order`, `order#2` and `search#1`.

    Names depend on the text alone, never on timing.
    """

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix
        self.results = 0
        self._counts: Counter[str] = Counter()
        self.taken: dict[str, None] = {}  # variables that have given a call their bare name, in order

    def numbered(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{self.prefix}{stem}#{self._counts[stem]}"

    def next_result(self) -> str:
        """A variable for a step that names none."""
        self.results += 1
        return f"result{self.results}"

    def variable(self, name: str) -> str:
        if name in self.taken:
            self._counts[name] = max(self._counts[name], 1)
            return self.numbered(name)
        self.taken[name] = None
        return self.prefix + name


class Definition(NamedTuple):
    """A name that holds no data, as it passes from plan to plan: a function's text, or what was imported."""

    kind: Literal["def", "import"]
    text: str


class OwnFunction(NamedTuple):
    """A function that the plan has defined, with the local names that it can see."""

    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    line: Line
    scope: Mapping[str, str]


@dataclass(slots=True)
class _Region:
    """A statement with blocks, or the body of a function, that is being read."""

    outer_uses: Uses
    names_taken: int
    before: dict[str, Shape | None] = field(default_factory=dict)  # of the variables that it assigns
    earlier_arms: dict[str, Shape] = field(default_factory=dict)
    first_arm_names: list[str] = field(default_factory=list)


class Symbols:
    """The symbol table: which variables exist at this point in a plan, and what is known of their values.

    A name that is local to a function or a comprehension is a variable of its own, such as `item%3`, so that
    all of a plan's variables can be in one table.

    Attributes:
        scope: The variable for each local name.
        meanings: What this plan's names that hold no data stand for: a function, or an import's full name.
        definitions: The same, for the plans before and after this one.
        lost: The variables that an earlier plan left without a value.
        passage: Counts the runs of steps that prose or fences separate.
        endings: Counts the places at which the text may answer or join.
        may_retry: Whether the text is inside a try or a while.
    """

    def __init__(self, catalog: Catalog, shapes: dict[str, Shape], namer: Namer) -> None:
        self.catalog = catalog
        self.shapes = shapes
        self.namer = namer
        self.line = Line(1, "", "")
        self.uses = Uses()
        self.kinship = Kinship()
        self.scope: Mapping[str, str] = {}
        self.meanings: dict[str, OwnFunction | str] = {}
        self.definitions: dict[str, Definition] = {}
        self.lost: set[str] = set()
        self.called: set[str] = set(RESERVED)
        self.passage = 0
        self.endings = 0
        self.writes_by_text: dict[str, int] = {}  # the passage in which each first appeared
        self.may_retry = False
        self._regions: list[_Region] = []
        self._temporaries = 0
        self._undo: list[tuple[dict[str, Any], str, Any]] = []
        # Each variable that is assigned and each kin that is changed, in the text's order.
        self._touched: list[str | Kin] = []

    def where(self, node: ast.expr | ast.stmt | ast.keyword) -> Where:
        return Where.of(self.line, node)

    def temporary(self, name: str = "") -> str:
        self._temporaries += 1
        return f"{name}%{self._temporaries}"

    def resolve(self, name: str) -> str:
        return self.scope.get(name, name)

    def is_variable(self, name: str) -> bool:
        return self.resolve(name) in self.shapes

    def read(self, variable: str) -> tuple[Shape, Kin]:
        self.uses.names.add(variable)
        shape, kin = self.shapes[variable], self.kinship.of(variable)
        return after_changes(shape) if self.kinship.has_changed(kin) else shape, kin

    def assign(self, variable: str, shape: Shape, kin: Kin | None, *, is_update: bool = False) -> None:
        if self._regions:
            self.kinship.of(variable).unite(kin)  # the block may not run, or may run again
            self._regions[-1].before.setdefault(variable, self.shapes.get(variable))
            self.uses.assigned.add(variable)
            if not is_update:
                self.uses.rebound.add(variable)
        else:
            self._save(self.kinship.kins, variable)
            self.kinship.kins[variable] = kin or Kin()
        self.shapes[variable] = shape
        self._touched.append(variable)
        if variable in self.definitions or variable in self.meanings:
            self._save(self.definitions, variable)
            self.definitions.pop(variable, None)
            self.meanings.pop(variable, None)

    def assign_midway(self, variable: str, shape: Shape, kin: Kin | None) -> Kin:
        """For `:=`, in a part of an expression that may not be evaluated, or may be many times."""
        (own := self.kinship.of(variable)).unite(kin)
        self.assign(variable, either(shape, self.shapes.get(variable, shape)), own)
        self.uses.assigned.add(variable)
        self.uses.rebound.add(variable)
        return own

    def define(self, name: str, meaning: OwnFunction | str) -> None:
        variable = self.resolve(name)
        self.shapes.pop(variable, None)
        self.meanings[variable] = meaning
        self._touched.append(variable)
        if variable == name:
            self._save(self.definitions, name)
            is_import = isinstance(meaning, str)
            text = meaning if isinstance(meaning, str) else meaning.line.code
            self.definitions[name] = Definition("import" if is_import else "def", text)

    def change(self, variable: str | None, kin: Kin) -> None:
        """Note that a value of this kin, which `variable` holds if it is given, is changed in place."""
        self.uses.changes.add((variable, kin))
        self.kinship.change(kin)
        self._touched.append(kin)

    def touched(self, since: int) -> set[str]:
        """The variables that the text has assigned, or may have changed, from that count of `Uses` on."""
        touched = set(self._touched[since:])
        kins = {kin.root for kin in touched if isinstance(kin, Kin)}
        return {name for name in self.shapes if name in touched or kins & self.kinship.of(name).levels()}

    def _save(self, table: dict[str, Any], name: str) -> None:
        if self._undo:
            self._undo.append((table, name, table.get(name)))

    def checkpoint(self) -> Callable[[], set[str]]:
        """For an ending that text may follow: a function that forgets what that text has defined.

        It returns the variables whose shapes may not be those that they had at the ending.
        """
        self._undo.append(({}, "", None))
        length, assigned = len(self._undo), len(self._touched)
        regions = list(self._regions)

        def rewind() -> set[str]:
            while len(self._undo) > length:
                table, name, old = self._undo.pop()
                table.pop(name, None)
                table.update({} if old is None else {name: old})
            later = {name for name in self._touched[assigned:] if isinstance(name, str)}
            return later.union(*(region.before for region in regions))

        return rewind

    @contextmanager
    def recording(self) -> Iterator[Uses]:
        """Collects what the expressions checked within the block use."""
        outer, inner = self.uses, Uses(since=len(self._touched))
        self.uses = inner
        try:
            yield inner
        finally:
            self.uses = outer
            outer.include(inner)

    @contextmanager
    def locals(
        self, scope: Mapping[str, str], variables: list[str], *, keeps_names: bool = False
    ) -> Iterator[None]:
        """Within the block, names mean what `scope` says, and `variables` are local.

        They are left out of what the block is said to use, but for its reads if it `keeps_names`.
        """
        outer_scope, outer_uses, regions = self.scope, self.uses, self._regions
        inner = _Region(outer_uses, 0)
        self.scope, self.uses, self._regions = scope, Uses(), [inner]
        try:
            yield
        finally:
            uses, own = self.uses, set(variables)
            self.scope, self.uses, self._regions = outer_scope, outer_uses, regions
            for variable in own:
                self.shapes.pop(variable, None)
            uses.assigned = uses.assigned - own if keeps_names else set()
            uses.rebound, uses.exits = uses.rebound & uses.assigned, set()
            for variable in uses.assigned if regions else ():  # by `:=` in a comprehension
                regions[-1].before.setdefault(variable, inner.before.get(variable))
            if not keeps_names:
                uses.names -= own
                uses.narrowed -= own
            uses.changes = {(None if name in own else name, kin) for name, kin in uses.changes}
            outer_uses.include(uses)

    def enter_region(self, uses: Uses) -> None:
        self._regions.append(_Region(self.uses, len(self.namer.taken)))
        self.uses, uses.since = uses, len(self._touched)

    def switch_arm(self) -> None:
        """Only one arm of an if runs, so the second starts from what was known before the first."""
        region, taken = self._regions[-1], self.namer.taken
        region.earlier_arms = {name: self.shapes[name] for name in region.before if name in self.shapes}
        self.shapes.update({name: shape for name, shape in region.before.items() if shape})
        while len(taken) > region.names_taken:
            region.first_arm_names.append(taken.popitem()[0])

    def follow_arm(self) -> None:
        """The next arm of a try or a loop may begin after any part of those before it."""
        region = self._regions[-1]
        self._merge(region)
        region.earlier_arms = {name: self.shapes[name] for name in region.before if name in self.shapes}

    def leave_region(self) -> None:
        region = self._regions.pop()
        region.outer_uses.include(self.uses)
        self.uses = region.outer_uses
        self.namer.taken.update(dict.fromkeys(region.first_arm_names))
        self._merge(region)
        for name, before in region.before.items() if self._regions else ():
            self._regions[-1].before.setdefault(name, before)

    def _merge(self, region: _Region) -> None:
        for name, before in region.before.items():
            if shape := self.shapes.get(name):
                self.shapes[name] = either(shape, region.earlier_arms.get(name, before) or shape)

    def abandon(self) -> set[str]:
        """Leave every open region. Returns the variables that they had begun to assign or to change."""
        unfinished = {name for region in self._regions for name in region.before}
        changed: set[Kin] = set()
        while self._regions:
            changed.update(kin.root for _, kin in self.uses.changes)
            self.leave_region()
        touched = (name for name in self.shapes if changed and changed & self.kinship.of(name).levels())
        return unfinished.union(touched)
