"""The symbol table that the checks keep while they read a plan, and the names that they give to calls."""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from planstream.compiler.catalog import RESERVED, Catalog
from planstream.compiler.check.tellings import Tellings
from planstream.compiler.check.write_sites import WriteSites
from planstream.compiler.ir import Uses
from planstream.compiler.shapes import Shape, either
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


@dataclass(slots=True)
class _Region:
    """A branch or a loop that is being read."""

    outer_uses: Uses
    names_taken: int
    before: dict[str, Shape | None] = field(default_factory=dict)  # of the variables that it assigns
    first_arm: dict[str, Shape] = field(default_factory=dict)
    first_arm_names: list[str] = field(default_factory=list)


class Symbols:
    """The symbol table: which variables exist at this point in a plan, and what is known of their values."""

    def __init__(self, catalog: Catalog, shapes: dict[str, Shape], namer: Namer) -> None:
        self.catalog = catalog
        self.shapes = shapes
        self.namer = namer
        self.line = Line(1, "", "")
        self.uses = Uses()
        self.write_sites = WriteSites()
        self.tellings: Tellings | None = None  # if the plan can write, and may have others after it
        self.called: set[str] = set(RESERVED)
        self.passage = 0  # counts the runs of steps that prose or fences separate
        self.writes_by_text: dict[str, int] = {}  # the passage in which each first appeared
        self.lost: set[str] = set()  # variables that an earlier plan left without a value
        self._regions: list[_Region] = []
        self._temporaries = 0

    def where(self, node: ast.expr | ast.stmt | ast.keyword) -> Where:
        return Where.of(self.line, node)

    def temporary(self) -> str:
        self._temporaries += 1
        return f"%{self._temporaries}"

    def tell(self, names: Iterable[str], *sources: ast.expr) -> None:
        """Note which expressions these variables were given."""
        if self.tellings:
            self.tellings.assign(names, sources, in_block=bool(self._regions))

    def assign(self, name: str, shape: Shape) -> None:
        if self._regions:
            self._regions[-1].before.setdefault(name, self.shapes.get(name))
            self.uses.assigned.add(name)
        self.shapes[name] = shape

    @contextmanager
    def recording(self) -> Iterator[Uses]:
        """Collects what the expressions checked within the block use."""
        outer, inner = self.uses, Uses()
        self.uses = inner
        try:
            yield inner
        finally:
            self.uses = outer
            outer.include(inner)

    def enter_region(self, uses: Uses) -> None:
        self._regions.append(_Region(self.uses, len(self.namer.taken)))
        self.uses = uses

    def switch_arm(self) -> None:
        """Only one arm runs, so the second starts from what was known before the first."""
        region, taken = self._regions[-1], self.namer.taken
        region.first_arm = {name: self.shapes[name] for name in region.before}
        self.shapes.update({name: shape for name, shape in region.before.items() if shape})
        while len(taken) > region.names_taken:
            region.first_arm_names.append(taken.popitem()[0])

    def leave_region(self) -> None:
        region = self._regions.pop()
        region.outer_uses.include(self.uses)
        self.uses = region.outer_uses
        self.namer.taken.update(dict.fromkeys(region.first_arm_names))
        for name, before in region.before.items():
            shape = self.shapes[name]
            self.shapes[name] = either(shape, region.first_arm.get(name, before) or shape)
            if self._regions:
                self._regions[-1].before.setdefault(name, before)

    def abandon(self) -> set[str]:
        """Leave every open region. Returns the variables that they had begun to assign."""
        unfinished = {name for region in self._regions for name in region.before}
        while self._regions:
            self.leave_region()
        return unfinished
