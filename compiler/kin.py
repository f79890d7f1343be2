"""Works out from a plan's text which of its values may be the very same list, dict or set.

A change such as `groups[key].append(x)` may be written long before it is known which list it changes. Until
then, whatever might read that list has to wait, and all else should not. So every expression has a `Kin`, and
two values can be one object only if their kins are one. This is Steensgaard's analysis: an assignment unites
two kins, and each kin has one more for all that is inside its values.

A kin of None belongs to a value that nothing else can hold, such as a literal or a fresh result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

DEEP = 1_000_000  # more levels than any value has


class Kin:
    """A class of values, any two of which may be one object. It is a node of a union-find forest.

    Attributes:
        is_changed: Of a root, whether the plan so far may change one of its values.
        logs: Of a root, the heap's records of changes to values that are not yet known.
    """

    __slots__ = ("_inside", "_parent", "is_changed", "logs")

    def __init__(self, inside: Kin | None = None) -> None:
        self._parent: Kin | None = None
        self._inside = inside
        self.is_changed = False
        self.logs: Sequence[Any] = ()

    @property
    def root(self) -> Kin:
        """The one kin that stands for all that have been united with this."""
        kin = self
        while parent := kin._parent:
            kin._parent = parent._parent or parent
            kin = parent
        return kin

    @property
    def inside(self) -> Kin:
        root = self.root
        root._inside = root._inside or Kin()
        return root._inside

    def levels(self, depth: int = DEEP) -> set[Kin]:
        """The roots of this kin and of those inside it, `depth` levels in all."""
        found: set[Kin] = set()
        kin: Kin | None = self
        while kin and len(found) < depth and kin.root not in found:
            found.add(kin.root)
            kin = kin.root._inside
        return found

    def unite(self, other: Kin | None) -> None:
        mine = self.root
        while other and (theirs := other.root) is not mine:
            theirs._parent = mine
            mine.is_changed |= theirs.is_changed
            if theirs.logs:
                mine.logs = [*mine.logs, *theirs.logs]
            if mine._inside is None:
                mine._inside = theirs._inside
                return
            mine, other = mine._inside.root, theirs._inside


Kins: TypeAlias = Sequence[Kin | None]


def any_of(*kins: Kin | None) -> Kin | None:
    """The kin of a value that may be any one of these."""
    first = None
    for kin in kins:
        if first is None:
            first = kin
        else:
            first.unite(kin)
    return first


def holding(*kins: Kin | None) -> Kin | None:
    """The kin of a new container of such values."""
    items = any_of(*kins)
    return items and Kin(items)


def inside(kin: Kin | None) -> Kin | None:
    return kin and kin.inside


class Access(NamedTuple):
    """What a pure function does with the containers that it is given.

    Attributes:
        depth: How many levels of them it looks at. `len` looks at one, and `str` at all.
        gives: The kin of its result, from those of its operands.
    """

    depth: int
    gives: Callable[[Kins], Kin | None]


def _nothing(kins: Kins) -> None:
    return None


def _copy(kins: Kins) -> Kin | None:
    return holding(*map(inside, kins))


def _item_or_default(kins: Kins) -> Kin | None:
    return any_of(*map(inside, kins[:1]), *kins[1:])


def _anything(kins: Kins) -> Kin | None:
    kin = any_of(*kins)
    return any_of(kin, inside(kin))


NONE = Access(0, _nothing)
GLANCE = Access(1, _nothing)  # len(x)
READ = Access(DEEP, _nothing)  # str(x)
SEARCH = Access(DEEP + 2, _nothing)  # x in y, which looks deep only for a container in a list
ITEM = Access(1, lambda kins: inside(kins[0]))  # x[key]
LOOKUP = Access(1, lambda kins: _item_or_default([*kins[:1], *kins[2:]]))  # x.get(key, default)
COPY = Access(1, _copy)  # list(x)
PAIRS = Access(1, lambda kins: holding(_copy(kins)))  # zip(x, y)
SORT = Access(DEEP, _copy)  # sorted(x)
PICK = Access(DEEP, _item_or_default)  # max(x, default=y)
EITHER = Access(DEEP, lambda kins: any_of(*kins))  # max(x, y)
FLATTEN = Access(2, lambda kins: any_of(_copy([*map(inside, kins[:1])]), *kins[1:]))  # sum(lists, [])
ANYTHING = Access(DEEP, _anything)
