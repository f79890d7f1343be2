"""Which calls of a piece of code are awaited. Only those get a future, so that a tool works both ways."""

import ast
import itertools
import warnings

_SCHEDULERS = ("gather", "create_task", "ensure_future", "wait_for", "run")


def awaited_calls(code: str) -> set[tuple[int, int]]:
    """Their starts and ends, in bytes of UTF-8."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set()  # the sandbox says what is wrong
    stack: list[ast.AST] = [n.value for n in nodes if isinstance(n, ast.Await)]
    stack += filter(_is_scheduler, nodes)
    lines = [0, 0, *itertools.accumulate(map(len, code.encode(errors="replace").splitlines(keepends=True)))]
    spans, names = set(), set()
    while stack:
        match node := stack.pop():
            case ast.Call() if _is_scheduler(node):
                stack += node.args
            case ast.Call(end_lineno=int(last), end_col_offset=int(end)):
                spans.add((lines[node.lineno] + node.col_offset, lines[last] + end))
            case ast.Starred(part) | ast.ListComp(part) | ast.GeneratorExp(part):
                stack.append(part)
            case ast.List(parts) | ast.Tuple(parts):
                stack += parts
            case ast.Name(name) if name not in names:
                names.add(name)
                stack += filter(None, (_given_to(name, other) for other in nodes))
    return spans


def _is_scheduler(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Attribute(ast.Name("asyncio"), name)):
            return name in _SCHEDULERS
        case ast.Call(ast.Name(name)):
            return name in ("gather", "create_task")
    return False


def _given_to(name: str, node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Assign([ast.Name(target)], value) | ast.Call(
            ast.Attribute(ast.Name(target), "append"), [value]
        ):
            return value if target == name else None
        case ast.For(ast.Name(target), items) | ast.comprehension(ast.Name(target), items):
            return items if target == name else None
    return None
