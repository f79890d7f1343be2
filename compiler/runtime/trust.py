"""The tracking of untrusted text in a run: which values hold it, and who has seen how much of it.

An outsider can write what an untrusted tool returns, so that text must never steer an action. Two rules
see to that. A model that chooses actions is never shown the text, and a write that depends on it in any way
needs approval.

The mark is kept on calls. Any other value has it if a marked call is among its origins, and those include
the conditions and loops that it was made under. But a value that has passed through a model, or through a
strategy's own code, has no origins any more. So each scope also remembers how much it has been exposed to,
and that only ever grows:

    clean  --see_numbers()-->  exposed  --see_text()-->  holds text

An exposed scope has seen numbers, booleans or enum values of a marked result, so all its writes need
approval. A scope that holds text has had the words themselves, so what it gives back is marked too.

Text that is hidden from a model is not lost. `veil` and `withhold` put it aside, and `read_withheld` hands it
to the model that writes the final answer, which has no tools.

An agent may `gate` in place of that. Its models are then shown the text, and it `has_read` it from then on.
"""

from __future__ import annotations

import enum
import json
import re
from collections.abc import Mapping, Set
from typing import Any

from pydantic import BaseModel

from planstream.compiler.compute.fields import as_mapping, field_names
from planstream.scheduler.node import Origin

WITHHELD = "<withheld>"
PROVIDER = "<provider>"  # stands among the marked calls for the tools that a provider runs itself
MAX_DEPTH = 20
SHORTEST_PHRASE = 20  # characters. A shorter text may occur inside a prompt's line by chance.


class Marked(list[Origin]):
    """The origin of an untrusted value that no one call gave."""


class Cleared(list[Origin]):
    """The origin of a value that came after these calls, but holds nothing of their results."""


class Unsettled(list[Origin]):
    """The origins of steps that may have been skipped, so that some of what they needed is still to come."""


class Trust:
    """A record of one scope's exposure to untrusted text, and of the marks that it shares with the rest of
    its run.

    Attributes:
        marked: The names of the calls whose results are untrusted.
        derived: Those among them whose arguments, or whose being made, depend on such a result.
        words: The names of fields and the members of enums. Code declared them, so they are safe to show.
        withheld: By label, the values whose text was hidden from this scope's models.
    """

    def __init__(self, outer: Trust | None = None) -> None:
        self.marked: set[str] = outer.marked if outer else set()
        self.derived: set[str] = outer.derived if outer else set()
        self.words: set[str] = outer.words if outer else set()
        self._handed_out: dict[str, str] = outer._handed_out if outer else {}
        self._verdicts: dict[int, tuple[Origin, bool]] = outer._verdicts if outer else {}
        self.saw_numbers: bool = bool(outer and outer.saw_numbers)
        self.holds_text: bool = bool(outer and outer.holds_text)
        self.withheld: dict[str, Any] = {}
        self.gates: bool = bool(outer and outer.gates)
        self.has_read: bool = bool(outer and outer.has_read)

    @property
    def exposed(self) -> bool:
        return self.saw_numbers or self.holds_text

    def is_marked(self, origin: Origin) -> bool:
        seen: set[int] = set()
        stack = [origin] if self.marked else []
        while stack:
            origin = stack.pop()
            if origin in self.marked if isinstance(origin, str) else type(origin) is Marked:
                return True
            if id(origin) in self._verdicts:
                if self._verdict(origin):
                    return True
            elif isinstance(origin, list) and type(origin) is not Cleared and id(origin) not in seen:
                seen.add(id(origin))
                stack += origin
        return False

    def is_derived(self, parents: Origin) -> bool:
        """As `is_marked`, for what a call has waited for.

        All of that has settled, so the verdicts are kept, and a long chain of values is walked only once.
        """
        verdicts = self._verdicts
        stack: list[tuple[Origin, bool]] = [(parents, False)] if self.marked else []
        while stack:
            origin, has_parts_judged = stack.pop()
            if isinstance(origin, list) and has_parts_judged:
                verdicts[id(origin)] = origin, any(map(self._verdict, origin))
            elif isinstance(origin, list) and id(origin) not in verdicts:
                is_whole = type(origin) in (Marked, Cleared, Unsettled)  # no verdict is kept on their parts
                verdicts[id(origin)] = origin, is_whole and self.is_marked(origin)
                if not is_whole:
                    stack += [(origin, True), *((part, False) for part in origin)]
        return bool(self.marked) and self._verdict(parents)

    def _verdict(self, origin: Origin) -> bool:
        return self._verdicts[id(origin)][1] if isinstance(origin, list) else origin in self.marked

    def mark(self, call: str, schema: Any) -> None:
        """Note that this call's result, which has this schema, is untrusted."""
        self.marked.add(call)
        self.declare(schema)

    def declare(self, schema: Any) -> None:
        """Note the words of a JSON Schema as safe to show."""
        if isinstance(schema, dict):
            for key, part in schema.items():
                if key in ("properties", "enum") and isinstance(part, dict | list):
                    self.words.update(word for word in part if isinstance(word, str))
                elif key == "const" and isinstance(part, str):
                    self.words.add(part)
                self.declare(part)
        for part in schema if isinstance(schema, list) else ():
            self.declare(part)

    def declare_fields(self, tree: Mapping[str, Any]) -> None:
        self.words.update(tree)
        for below in tree.values():
            self.declare_fields(below)

    def see_numbers(self) -> None:
        self.saw_numbers = True

    def see_text(self) -> None:
        self.holds_text = True

    def read(self) -> None:
        """Note that a model that chooses actions has been given the text itself."""
        self.saw_numbers = self.holds_text = self.has_read = True

    def read_at_provider(self) -> None:
        """Note that a provider has run a tool for its model. That text cannot be withheld, so it gates."""
        self.gates = True
        self.marked.add(PROVIDER)
        self.read()

    def withhold(self, label: str, value: Any) -> None:
        self.withheld[label] = value

    def read_withheld(self) -> dict[str, Any]:
        """Note that the answer draws on untrusted text, so nothing is left to read. Returns what was."""
        self.see_text()
        withheld, self.withheld = self.withheld, {}
        return withheld

    def receive(self, label: str, *, text: bool) -> None:
        """Note that the strategy's own code has taken the untrusted value of a branch."""
        (self.see_text if text else self.see_numbers)()
        self.withheld.pop(label, None)

    def continue_from(self, earlier: Trust) -> None:
        """Note that this scope goes on with the conversation of another."""
        self.withheld.update(earlier.withheld)
        self.saw_numbers |= earlier.exposed
        if earlier.has_read:
            self.read()

    def veil(self, value: Any, label: str | None = None) -> Any:
        """An untrusted value without its text. With a `label`, that text is put aside for the answer."""
        if self.gates:
            self.read()
            return value

        def veiled(part: Any, depth: int) -> Any:
            if part is None:
                return None
            if type(part) in (int, float, bool) or isinstance(part, enum.Enum) or self._is_word(part):
                self.see_numbers()
                return part
            if depth < MAX_DEPTH and (isinstance(part, Mapping) or field_names(part)):
                declared = type(part).model_fields if isinstance(part, BaseModel) else ()
                fields = as_mapping(part).items()
                known = {k: veiled(v, depth + 1) for k, v in fields if k in declared or self._is_word(k)}
                return known if len(known) == len(fields) else {**known, "...": veiled("", depth)}
            if depth < MAX_DEPTH and isinstance(part, list | tuple | Set):
                return [veiled(item, depth + 1) for item in part]
            if label:
                self.withhold(label, value)
            return WITHHELD

        return veiled(value, 0)

    def hand_out(self, texts: Mapping[str, str]) -> None:
        """Note that a strategy's code was given these texts, each with the veiled form that stands for it."""
        self.read_withheld()
        if self.gates:
            self.read()
            return
        for text, veiled in texts.items():
            self._handed_out[text] = self._handed_out[json.dumps(text, ensure_ascii=False)[1:-1]] = veiled

    def veil_text(self, text: str) -> str:
        """A part of a prompt, with all that was handed out veiled again, however it got there."""
        for handed, veiled in self._handed_out.items():
            if len(handed) >= SHORTEST_PHRASE:
                text = text.replace(handed, veiled)
            elif handed:
                text = veiled.join(re.split(f"(?m)^{re.escape(handed)}$", text))
        return text

    def _is_word(self, value: Any) -> bool:
        return type(value) is str and value != "" and value in self.words
