"""Reads the file that lists MCP servers, as Claude's, Cursor's and VS Code's settings write it."""

import json
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

_VARIABLE = re.compile(r"\$\{([^{}]*)\}")
_OF_ENVIRONMENT = re.compile(r"(?:env:)?(\w+)(?::-(.*))?", re.DOTALL)
_OF_EDITOR = re.compile(r"(?:input|config|command|workspaceFolder):.*", re.DOTALL)
_TYPES = {"command": str, "args": list, "env": dict, "cwd": str, "url": str, "headers": dict}
_FILTERS = {"includeTools": "include", "excludeTools": "exclude", "disabledTools": "exclude"}


class MCPWarning(UserWarning):
    """The warning that part of an MCP server, or of its settings, cannot be used as it is."""


def warn(message: str) -> None:
    # Where warnings are errors, this one must still not cost the servers and tools that are sound.
    with suppress(MCPWarning):
        warnings.warn(message, MCPWarning, stacklevel=2)


def entries_in(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise ValueError(
            f"{path} is not JSON: {error}. Save it as UTF-8, with no comment or trailing comma."
        ) from None
    match config:
        case {"mcpServers": dict(entries)} | {"servers": dict(entries)} | {"mcp": {"servers": dict(entries)}}:
            return entries
    raise ValueError(f'{path} must look like {{"mcpServers": {{"NAME": {{"command": "...", "args": []}}}}}}')


def arguments_of(entry: Any, path: Path) -> dict[str, Any]:
    """The arguments of `MCPServer` for one entry. Raises `ValueError`, which quotes none of its values."""
    if not isinstance(entry, dict):
        raise ValueError('it must look like {"command": "...", "args": []}')
    if entry.get("type") == "sse":
        raise ValueError("it uses the old SSE transport. Give its streamable HTTP url")
    for key, kind in {**_TYPES, **dict.fromkeys(_FILTERS, list), "toolOptions": dict}.items():
        if entry.get(key) and not isinstance(entry[key], kind):
            raise ValueError(f"its {key!r} must be {'an object' if kind is dict else f'a {kind.__name__}'}")
    if entry.get("envFile"):
        warn(
            f'{path}: "envFile" is not read. Put those variables in the environment, and name them in "env".'
        )
    arguments = {key: _expanded(entry[key], path) for key in _TYPES if entry.get(key)}
    for key, name in _FILTERS.items():
        if entry.get(key) is not None:
            arguments[name] = [*arguments.get(name, ()), *entry[key]]
    return {**arguments, "options": entry.get("toolOptions") or {}}


def _expanded(value: Any, path: Path) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(item, path) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, path) for item in value]
    text = value if isinstance(value, str) else json.dumps(value)
    return _VARIABLE.sub(lambda match: _variable(match[1], path), text)


def _variable(written: str, path: Path) -> str:
    folder = path.absolute().parent
    workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
    editors = {
        "workspaceFolder": str(workspace),
        "workspaceRoot": str(workspace),
        "workspaceFolderBasename": workspace.name,
        "userHome": os.path.expanduser("~"),
        "cwd": os.getcwd(),
        "pathSeparator": os.sep,
        "/": os.sep,
    }
    if written in editors:
        return os.environ.get(written, editors[written])
    if named := _OF_ENVIRONMENT.fullmatch(written):
        name, default = named.groups()
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise ValueError(f"it uses the environment variable {name}, which is not set")
        return os.environ[name]
    if _OF_EDITOR.fullmatch(written):
        raise ValueError(
            f"it uses ${{{written}}}, which only the editor can fill in. Write ${{env:NAME}} instead"
        )
    return f"${{{written}}}"  # for a shell that the command starts
