"""A digest of the user's code and data, which tells whether an earlier try still measures the same thing.

It follows what a function names, holds or defaults to, as far as the user's own code goes. Of an installed
library it takes only names, and it cannot see a file or a server that the code reads.
"""

import dataclasses
import functools
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from planstream.agent import Agent
from planstream.models.protocol import name_of
from planstream.workers.tool import Tool

_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_PLAIN = str | bytes | int | float | None


def fingerprint(*values: object) -> str:
    digest, left = hashlib.sha256(), list(values)
    seen: dict[int, object] = {}  # it holds each value, so that no id is used again
    while left:
        value = left.pop()
        if isinstance(value, _PLAIN):
            digest.update(f"{value!a},".encode())
        elif id(value) not in seen:
            seen[id(value)] = value
            left += [type(value).__name__, *_parts(value)]
    return digest.hexdigest()[:16]


def _parts(value: Any) -> Iterator[object]:
    if isinstance(value, Agent):
        models = [name_of(model) for model in getattr(value.model, "fallbacks", [value.model])]
        yield from (models, value.instructions, value.limits, value._catalog.tools, value._hooks)
        yield from (value._output_type, value._strategy, getattr(value._strategy, "__dict__", None))
    elif isinstance(value, Tool):
        yield from (value.name, value.description, value.parameters, value._options, value.function)
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, set | frozenset):
        yield from sorted(map(fingerprint, value))
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_consts, value.co_names)
    elif isinstance(value, FunctionType):
        yield from _parts_of_function(value)
    elif isinstance(value, type):
        yield value.__qualname__
        if _is_users(value):
            yield from (value.__bases__, vars(value).get("__annotations__"))
            # What a library keeps under a special name may differ from one process to the next.
            yield {name: one for name, one in vars(value).items() if callable(one) or name[:2] != "__"}
    elif _is_users(type(value)):
        yield from (type(value), getattr(value, "__dict__", None))
    elif dataclasses.is_dataclass(value):
        yield from (getattr(value, field.name) for field in dataclasses.fields(value))
    else:  # a property, a static method or a cached function
        yield from (getattr(value, name) for name in ("fget", "__wrapped__") if name in dir(value))


def _parts_of_function(function: FunctionType) -> Iterator[object]:
    yield function.__qualname__
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it has no value yet
            yield cell.cell_contents
    if _is_users(function):
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
        names = sorted(set(_names(function.__code__)))
        named = [function.__globals__.get(name) for name in names]
        yield from named
        for module in (one for one in named if isinstance(one, ModuleType) and _is_users(one)):
            yield from (vars(module).get(name) for name in names)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _is_users(value: type | FunctionType | ModuleType) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    if name.partition(".")[0] in {"planstream", *sys.stdlib_module_names}:
        return False
    return not (getattr(sys.modules.get(name), "__file__", None) or "").startswith(_INSTALLED)
