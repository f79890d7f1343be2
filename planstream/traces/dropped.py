"""Works out which fields a contract or `keep` took out of a result."""

from collections.abc import Iterator
from typing import Any

from pydantic import AliasChoices, AliasPath

from planstream.compiler.text import jsonable


def dropped_from(node: dict[str, Any], value: Any) -> dict[str, list[str]]:
    """Two more fields for a call of a trace. `value` is its result, whose classes know their aliases."""
    pairs = {"dropped": (node.get("raw"), value), "unkept": (node["value"], node.get("narrowed"))}
    found = {key: list(dict.fromkeys(_paths(*pair, ""))) for key, pair in pairs.items()}
    return {key: paths for key, paths in found.items() if paths}


def _paths(before: Any, after: Any, path: str) -> Iterator[str]:
    """Such as "items[].card". `before` is JSON data."""
    if isinstance(before, list) and isinstance(after, list | tuple):
        for pair in zip(before, after, strict=False):
            yield from _paths(*pair, f"{path}[]")
    if not (isinstance(before, dict) and after is not None and isinstance(data := jsonable(after), dict)):
        return
    kept = {key: getattr(after, key, item) for key, item in data.items()}
    if isinstance(after, dict):
        kept = dict(zip(data, after.values(), strict=False))
    for name, field in getattr(type(after), "__pydantic_fields__", {}).items():
        alias = field.validation_alias or field.alias
        for choice in alias.choices if isinstance(alias, AliasChoices) else [alias]:
            if isinstance(choice, AliasPath):
                kept.setdefault(str(choice.path[0]), None)
            elif choice and name in kept:
                kept.setdefault(choice, kept[name])
    # A TypedDict's aliases are not to be seen in its value, but what came under a new name is.
    renamed = [item for key, item in data.items() if key not in before] if isinstance(after, dict) else []
    is_cut = any(key.startswith("[cut: ") for key in data)  # as in a page that is saved again
    for key, item in before.items():
        inside = f"{path}.{key}" if path else key
        if key in kept:
            yield from _paths(item, kept[key], inside)
        elif item in renamed:
            renamed.remove(item)
        elif not (is_cut or key.startswith("[cut: ")):
            yield inside
