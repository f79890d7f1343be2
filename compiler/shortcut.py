"""Reads the commonest statement, `x = tool(1, name="text", other=y)`, without a syntax tree.

That halves the cost of a call. It gives up on anything else, and on anything wrong, so every error
and every other form still comes from the full checks.
"""

import keyword
import re

from planstream.compiler.ir import Const, Expr, Invoke, Var
from planstream.compiler.shapes import INTEGER, STRING
from planstream.compiler.source import Line, Where
from planstream.compiler.symbols import Symbols
from planstream.workers.contract import Misfit

_NAME = r"[a-zA-Z][a-zA-Z0-9_]*+"
_ARGUMENT = re.compile(rf"""(?:({_NAME})=)?(?:({_NAME})|(0|[1-9][0-9]{{0,17}}+)|"([ !#-\[\]-~]*+)")""")
_UNCAPTURED = re.sub(r"\((?!\?)", "(?:", _ARGUMENT.pattern)
_STATEMENT = re.compile(rf"({_NAME}) = ({_NAME})\((?:{_UNCAPTURED}(?:, {_UNCAPTURED})*+)?\)")


def simple_call(line: Line, symbols: Symbols) -> tuple[str, Invoke] | None:
    """The variable and the call, which `symbols` is told of."""
    match = _STATEMENT.fullmatch(line.code)
    if match is None:
        return None
    variable, callee = match.groups()
    tool = symbols.catalog.tools.get(callee)
    if tool is None or tool.effect == "write" or keyword.iskeyword(variable):
        return None
    contract = tool.contract
    parameters = contract.parameters["properties"]
    positional = iter(parameters)
    where = Where(line, 1, match.start(2), match.end())
    arguments: dict[str, Expr] = {}
    by_name = False
    for key, name, number, text in _ARGUMENT.findall(line.code, match.end(2)):
        by_name = by_name or key != ""
        parameter = key if by_name else next(positional, "")
        if parameter not in parameters or parameter in arguments:
            return None
        if name:
            if name not in symbols.shapes:
                return None
            arguments[parameter] = Var(name, where, symbols.shapes[name])
            symbols.uses.names.add(name)
        else:
            literal = arguments[parameter] = Const(int(number), INTEGER) if number else Const(text, STRING)
            try:
                contract.check_argument(parameter, literal.value)
            except Misfit:
                return None
    for required in contract.parameters.get("required", ()):
        if required not in arguments:
            return None
    symbols.called.add(callee)
    shape = symbols.catalog.result_shape(tool)
    return variable, Invoke(symbols.namer.variable(variable), tool, "tool", arguments, where, shape)
