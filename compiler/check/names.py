"""Finds what a dotted name such as `json.loads` means, with or without its `import`."""

import ast

from planstream.compiler.check.symbols import Symbols
from planstream.compiler.compute.modules import CLOCKS, CONSTANTS, FUNCTIONS, MODULES
from planstream.compiler.source import suggest

SLEEPS = ("time.sleep", "asyncio.sleep")
AWAITS = ("asyncio.create_task", "asyncio.run")  # each gives its argument, which has already started
_KNOWN = {*FUNCTIONS, *CLOCKS, *CONSTANTS, *SLEEPS, *AWAITS, "asyncio.gather", "collections.defaultdict"}
_IMPLIED = ("", "datetime.", "collections.", "time.")  # for `timedelta(...)` with no import
_ONLY_FOR_TYPES = ("typing", "__future__")


def _expanded(symbols: Symbols, written: str) -> str:
    head, dot, rest = written.partition(".")
    variable = symbols.resolve(head)
    meaning, earlier = symbols.meanings.get(variable), symbols.definitions.get(variable)
    if isinstance(meaning, str):
        return meaning + dot + rest
    return earlier.text + dot + rest if earlier and earlier.kind == "import" else written


def full_name(symbols: Symbols, written: str) -> str | None:
    """The name in the tables of `compute.modules`, if it is there and no variable hides it."""
    if not written or symbols.is_variable(written.partition(".")[0]):
        return None
    name = _expanded(symbols, written)
    return next((prefix + name for prefix in _IMPLIED if prefix + name in _KNOWN), None)


def lack_in_module(symbols: Symbols, written: str) -> str | None:
    """What to tell a plan that asks a module for something else."""
    name = _expanded(symbols, written)
    module, dot, _ = name.partition(".")
    if not dot or module not in MODULES or symbols.is_variable(written.partition(".")[0]):
        return None
    offered = sorted(known for known in _KNOWN if known.startswith(f"{module}."))
    return f"a plan cannot use {name}. {suggest(name, offered, f'names in {module}')}"


def take_import(symbols: Symbols, node: ast.Import | ast.ImportFrom, *, in_block: bool) -> None:
    where, source = symbols.where(node), node.module if isinstance(node, ast.ImportFrom) else None
    for alias in node.names:
        name, full = alias.asname or alias.name, f"{source}.{alias.name}" if source else alias.name
        module = full.partition(".")[0]
        if module in _ONLY_FOR_TYPES or (symbols.catalog.find(name) and not alias.asname):
            continue
        if module not in MODULES:
            raise where.error(f"a plan cannot import {module}. The modules are: {', '.join(MODULES)}.")
        if not (full in MODULES or full in _KNOWN or full.endswith("Error")):
            raise where.error(lack_in_module(symbols, full) or f"a plan cannot import {full}.")
        if in_block and symbols.is_variable(name):
            raise where.error(f"{name!r} is already a variable. Import it at the top of the plan.")
        symbols.define(name, full)
