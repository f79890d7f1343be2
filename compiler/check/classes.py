"""Reads the classes in an `except` or an `isinstance`. A plan can hold no class, so they go by name."""

import ast
import typing

from planstream.compiler.check.symbols import Symbols
from planstream.compiler.read.syntax import dotted_name

_OTHER_NAMES = {
    "BaseException": ["Exception"],
    "IOError": ["OSError"],
    "error": ["error", "PatternError"],  # of re, which Python 3.13 renamed
    "Dict": ["dict"],
    "List": ["list"],
}


def class_names(symbols: Symbols, node: ast.expr) -> frozenset[str]:
    found: set[str] = set()
    parts = [node]
    while parts:
        match part := parts.pop():
            case ast.Tuple(inner):
                parts += inner
            case ast.BinOp(left, ast.BitOr(), right):
                parts += [left, right]
            case ast.Constant(None) | ast.Call(ast.Name("type"), [ast.Constant(None)]):
                found.add("NoneType")
            case _:
                found.update(_names_of(symbols, part))
    return frozenset(found)


def _names_of(symbols: Symbols, node: ast.expr) -> list[str]:
    written = dotted_name(node)
    imported = symbols.meanings.get(symbols.resolve(written))
    name = (imported if isinstance(imported, str) else written).rpartition(".")[2]
    if name in _OTHER_NAMES:
        return _OTHER_NAMES[name]
    is_abstract = name in typing.__all__ and name != "Counter"  # such as Mapping, which no name would match
    if not name or is_abstract or symbols.is_variable(written.partition(".")[0]):
        raise symbols.where(node).error("write out the name of a class here, such as dict or ValueError.")
    return [name]
