"""Which values come from an untrusted tool, and what a model that chooses actions may see of them.

The mark is kept on calls. Any other value has it if a marked call is among its origins, and those include
the conditions and loops that it was made under.
"""

import enum
from collections.abc import Mapping, Set
from typing import Any

from pydantic import BaseModel

from planstream.compiler.compute.fields import as_mapping, field_names
from planstream.scheduler.node import Origin

WITHHELD = "<withheld>"


class Marked(list[Origin]):
    """The origin of an untrusted value that no one call gave."""


class Cleared(list[Origin]):
    """Calls that came before a value, but whose results are not in it."""


class Trust:
    """One for a run."""

    def __init__(self) -> None:
        self.calls: set[str] = set()
        self._words: set[str] = set()  # names of fields and members of enums, which code has declared

    def is_marked(self, origin: Origin) -> bool:
        seen: set[int] = set()
        stack = [origin] if self.calls else []
        while stack:
            origin = stack.pop()
            if origin in self.calls if isinstance(origin, str) else type(origin) is Marked:
                return True
            if isinstance(origin, list) and type(origin) is not Cleared and id(origin) not in seen:
                seen.add(id(origin))
                stack += origin
        return False

    def declare(self, schema: Any) -> None:
        if isinstance(schema, dict):
            for key, part in schema.items():
                if key in ("properties", "enum") and isinstance(part, dict | list):
                    self._words.update(word for word in part if isinstance(word, str))
                elif key == "const" and isinstance(part, str):
                    self._words.add(part)
                self.declare(part)
        for part in schema if isinstance(schema, list) else ():
            self.declare(part)

    def declare_fields(self, tree: Mapping[str, Any]) -> None:
        self._words.update(tree)
        for below in tree.values():
            self.declare_fields(below)


class Veil:
    """Hides the text in values, and notes what it has hidden and what it has let through."""

    def __init__(self, trust: Trust) -> None:
        self._words = trust._words
        self.hid = self.showed = False

    def over(self, value: Any, depth: int = 0) -> Any:
        if value is None:
            return None
        if type(value) in (int, float, bool) or isinstance(value, enum.Enum) or self._is_word(value):
            self.showed = True
            return value
        if depth < 20 and (isinstance(value, Mapping) or field_names(value)):
            declared = type(value).model_fields if isinstance(value, BaseModel) else ()
            fields = as_mapping(value).items()
            known = {k: self.over(v, depth + 1) for k, v in fields if k in declared or self._is_word(k)}
            return known if len(known) == len(fields) else {**known, "...": self.over("")}
        if depth < 20 and isinstance(value, list | tuple | Set):
            return [self.over(item, depth + 1) for item in value]
        self.hid = True
        return WITHHELD

    def _is_word(self, value: Any) -> bool:
        return type(value) is str and value != "" and value in self._words
