"""The kin of each variable of a plan. `compiler.kin` says what kins are for."""

from collections.abc import Callable
from typing import Any

from planstream.compiler.compute.copies import parts_of
from planstream.compiler.kin import Kin
from planstream.workers.isolation import IMMUTABLE

_SHAPED_LEVELS = 8  # a change that is deeper inside a value than this does not loosen its shape


class Kinship:
    """A table of the kins of one plan's variables.

    An input, or a variable of an earlier plan, has no text to go by. So its value is searched for parts that
    it shares with others, though only once the plan is seen to change something.

    Attributes:
        earlier_value: Gives the value that a variable had before this plan.
    """

    def __init__(self) -> None:
        self.kins: dict[str, Kin] = {}
        self.earlier_value: Callable[[str], Any] = lambda name: None
        self._has_changes = False
        self._unsearched: list[tuple[Any, Kin]] = []
        self._found: dict[int, tuple[Any, Kin]] = {}

    def of(self, variable: str) -> Kin:
        if variable not in self.kins:
            self.kins[variable] = Kin()
            self._unsearched.append((self.earlier_value(variable), self.kins[variable]))
            self._search()
        return self.kins[variable]

    def change(self, kin: Kin) -> None:
        kin.root.is_changed = self._has_changes = True
        self._search()

    def has_changed(self, kin: Kin) -> bool:
        return self._has_changes and any(level.is_changed for level in kin.levels(_SHAPED_LEVELS))

    def _search(self) -> None:
        while self._has_changes and self._unsearched:
            value, kin = self._unsearched.pop()
            if id(value) in self._found:
                kin.unite(self._found[id(value)][1])
            elif type(value) not in IMMUTABLE:
                self._found[id(value)] = value, kin
                self._unsearched += [(p, kin.inside) for p in parts_of(value) if type(p) not in IMMUTABLE]
