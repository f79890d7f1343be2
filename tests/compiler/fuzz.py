"""Fuzzes the reader and the checker: python -m tests.compiler.fuzz -max_total_time=600 -timeout=20

It needs `pip install atheris`. Whatever the text and its chunking, the only error may be a `PlanError`. A
plan that passes is then run, and must give only data. `test_fuzz.py` runs this on a few seeded inputs.
"""

import asyncio
import contextlib
import random
import re
import sys
import types

if __name__ == "__main__":
    import atheris

    instrumenting = atheris.instrument_imports(
        include=["planstream.compiler.read", "planstream.compiler.check"]
    )
else:
    instrumenting = contextlib.nullcontext()

with instrumenting:
    from planstream import Limits, PlanError, PlanstreamError, run_plan, tool
    from planstream.compiler.catalog import Catalog
    from planstream.compiler.check.parser import Parser
    from planstream.compiler.check.symbols import Namer, Symbols
    from planstream.compiler.compute import changes, methods, modules
    from planstream.tools.extract import MODEL_TOOLS

from tests.compiler.idioms import NAMES, PLANS, Tools


def _tool(name):
    function = getattr(Tools(), name)

    async def call(*arguments, **options):
        return function(*arguments, **options)

    call.__wrapped__, call.__name__, call.__annotations__ = function, name, function.__annotations__
    return tool(call, effect="write" if name == "notify" else "read")


TOOLS = [_tool(name) for name in NAMES]
CATALOG = Catalog(TOOLS, MODEL_TOOLS)
WORDS = [
    "def",
    "lambda",
    "return",
    "raise",
    "assert",
    "del",
    "try:",
    "except",
    "finally:",
    "else:",
    "elif",
    "while",
    "for",
    "in",
    "if",
    "not",
    "and",
    "break",
    "continue",
    "import",
    "from",
    "as",
    "await",
    "async",
    "global",
    "yield",
    "class",
    "with",
    "*",
    "**",
    ",",
    ":",
    ";",
    ".",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    "=",
    "+=",
    "==",
    ":=",
    "->",
    "@",
    "#",
    "'",
    '"',
    'f"',
    "x",
    "u",
    "e",
    "_",
    "0",
    "-1",
    "1e999",
    "None",
    "...",
    "\\",
    "```",
    "$1",
    "#E1",
    "Action:",
    "<think>",
    "answer(",
    "join(",
    "keep(",
    "attempt(",
    "again(",
    "extract(",
    "map(",
    "filter(",
    "isinstance(",
    "type(",
    "next(",
    "iter(",
    "sorted(",
    "key=",
    "print(",
    "str.",
    "__class__",
    "__name__",
    "ValueError",
    "defaultdict(",
]
WORDS += [*NAMES, *modules.FUNCTIONS, *modules.CONSTANTS, *modules.MODULES, "\n", "\n    ", " "]
WORDS += [f".{name}(" for name in (*methods.METHODS, *changes.CHANGES)]
PIECES = [re.findall(r"\w+|\s+|.", plan) for plan in PLANS]
CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType)


def text_of(data):
    """Raw text or, since few random texts are Python, a real plan with an edit for each three bytes."""
    if not data or data[0] % 8 == 0:
        return data[1:].decode(errors="ignore")
    pieces = list(PIECES[data[0] // 8 % len(PIECES)])
    for how, where, what in zip(data[1::3], data[2::3], data[3::3], strict=False):
        at, word = where * len(pieces) // 256, WORDS[(how // 4 * 256 + what) % len(WORDS)]
        other = PIECES[how // 4 % len(PIECES)]
        borrowed = other[what * len(other) // 256 :][:9]
        pieces[at : at + how % 2] = [[word], [word], borrowed, []][how % 4]
    return "".join(pieces)


def passes(text, size):
    parser = Parser(Symbols(CATALOG, {}, Namer()))
    try:
        for start in range(0, len(text), size):
            list(parser.feed(text[start : start + size]))
        list(parser.close())
    except PlanError as error:
        return str(error)
    return True


def assert_is_data(value):
    assert not isinstance(value, CODE), value
    if isinstance(value, dict | list | tuple | set):
        for part in value.items() if isinstance(value, dict) else value:
            assert_is_data(part)


def check(data):
    text = text_of(data)
    verdict = passes(text, len(text) + 1)
    assert passes(text, random.Random(data).randint(1, 30)) == verdict, text
    if verdict is True:
        with contextlib.suppress(PlanstreamError):
            result = asyncio.run(run_plan(text, TOOLS, limits=Limits(seconds=0.3, tool_calls=30)))
            assert_is_data(result.output)
    return verdict is True


def target(data):
    check(data)


if __name__ == "__main__":
    atheris.Setup(sys.argv, target)
    atheris.Fuzz()
