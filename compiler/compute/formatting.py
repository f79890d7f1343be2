"""`str.format`, whose fields reach only what a plan's own `x.field` and `x[key]` do.

Python's method would follow `{0.__class__}` to any attribute, and build a string of any length.
"""

import itertools
import re
import string
from typing import Any

from planstream.compiler.compute import fields, operators
from planstream.compiler.compute.cost import PER_STEP, Cost

_FIELD = re.compile(r"([^.[]*)((?:\.[^.[]+|\[[^]]+\])*)")
_STEP = re.compile(r"\.([^.[]+)|\[([^]]+)\]")


def format_text(cost: Cost, template: str, /, *positional: Any, **named: Any) -> str:
    numbers, numberings = itertools.count(), set[bool]()

    def look_up(name: str) -> Any:
        if not (parts := _FIELD.fullmatch(name)):
            raise ValueError(f"{name!r:.80} is not a field of a format string")
        if not (first := parts[1]) or first.isdecimal():
            numberings.add(not first)
            if len(numberings) > 1:
                raise ValueError("cannot switch between automatic and manual field numbering")
            value = positional[int(first) if first else next(numbers)]
        else:
            value = named[first]
        for attribute, key in _STEP.findall(parts[2]):
            if attribute:
                value = fields.field(value, attribute)
            else:
                value = fields.index(value, int(key) if key.isdecimal() else key)
        return value

    def filled(text: str, depth: int) -> str:
        if depth > 2:
            raise ValueError("Max string recursion exceeded")
        pieces, length = [], 0
        for literal, name, spec, conversion in string.Formatter().parse(text):
            cost.spend(PER_STEP + len(literal) + len(name or "") * PER_STEP // 10)
            if name is not None:
                value = look_up(name)
                if conversion not in (None, "r", "s", "a"):
                    raise ValueError(f"Unknown conversion specifier {conversion}")
                spec = filled(spec, depth + 1) if spec and "{" in spec else spec or ""
                literal += operators.format_value(cost, value, ord(conversion) if conversion else -1, spec)
            pieces.append(literal)
            cost.grow(length := length + len(literal), 0)
        return "".join(pieces)

    return filled(template, 1)
