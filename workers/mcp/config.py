"""Reads the file that lists MCP servers, as editors and other hosts write it."""

import difflib
import json
import os
import re
from pathlib import Path
from typing import Any

from planstream.workers.selection import warn

_VARIABLE = re.compile(r"\$\{([^{}]*)\}")
_OF_ENVIRONMENT = re.compile(r"(?:env:)?(\w+)(?::-(.*))?", re.DOTALL)
_OF_EDITOR = re.compile(r"(?:input|config|command|workspaceFolder):.*", re.DOTALL)
_TEXTS = {"command": str, "args": list, "env": dict, "cwd": str, "url": str, "headers": dict, "auth": str}
_URLS = ("httpUrl", "serverUrl")
_INCLUDES = ("includeTools", "allowedTools", "enabledTools", "enabled_tools", "tools")
_EXCLUDES = ("excludeTools", "disabledTools", "disabled_tools")
_FLAGS = ("optional", "instructions")
_SWITCHES = {"disabled": True, "enabled": False, "isActive": False}  # the value by which each turns it off
_TYPES = {
    **_TEXTS,
    **dict.fromkeys((*_URLS, "type", "transport", "transportType", "envFile"), str),
    **dict.fromkeys((*_INCLUDES, *_EXCLUDES), list),
    **dict.fromkeys((*_FLAGS, *_SWITCHES), bool),
    "toolOptions": dict,
}
_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}
# These label a server, set a host's own clock, or waive its own prompts. None of them restricts a server.
_OF_HOSTS = ("name", "description", "icon", "version", "gallery", "source", "dev", "watchPaths", "timeout")
_KEYS = (*_TYPES, *_OF_HOSTS, "autoApprove", "alwaysAllow", "trust", "oauth")
_MEANT = {"options": "toolOptions", "include": "includeTools", "exclude": "excludeTools"}
# Lists of servers at the top of a file. Gemini CLI also has "allowed" and "excluded" under "mcp".
_ONLY = ("allowMCPServers", "mcp.allowed")
_WITHOUT = ("excludeMCPServers", "mcp.excluded", "disabledMcpServers", "disabledMcpjsonServers")


def entries_in(path: Path) -> dict[str, Any]:
    """The entries of the servers that are turned on. Raises `ValueError` if one has an unknown key."""
    config = _read(path)
    match config:
        case (
            {"mcpServers": dict(entries)}
            | {"servers": dict(entries)}
            | {"mcp": {"servers": dict(entries)}}
            | {"context_servers": dict(entries)}
        ):
            pass
        case _:
            example = '{"mcpServers": {"NAME": {"command": "...", "args": []}}}'
            raise ValueError(f"{path} must look like {example}")
    if isinstance(config.get("mcp"), dict):
        config |= {f"mcp.{key}": value for key, value in config["mcp"].items()}
    for key in ("toolOptions", "includeTools", "disabledTools", *_SWITCHES):
        if key in config:
            raise ValueError(f"{path}: {key!r} belongs in the entry of a server.")
    for key in (*_ONLY, *_WITHOUT, "excludeTools"):
        if not isinstance(config.get(key, []), list):
            raise ValueError(f"{path}: {key!r} must be a list.")
    entries = {
        name: entry
        for name, entry in entries.items()
        if all(name in config.get(key, [name]) for key in _ONLY)
        and not any(name in config.get(key, ()) for key in _WITHOUT)
        and not (isinstance(entry, dict) and any(entry.get(key) is off for key, off in _SWITCHES.items()))
    }
    for name, entry in entries.items():
        if isinstance(entry, dict):
            _check_keys(entry, f"{path}: the server {name!r}")
            if "excludeTools" in config and isinstance(own := entry.get("excludeTools") or [], list):
                entry["excludeTools"] = [*own, *config["excludeTools"]]
    return entries


def _read(path: Path) -> Any:
    try:
        import json5
    except ImportError:
        raise ValueError(f'to read {path}, run in a clone of planstream: pip install ".[mcp]"') from None
    try:
        data = path.read_bytes()
        config = json5.loads(data.decode(json.detect_encoding(data)), allow_duplicate_keys=False)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}. Correct it, and save it as UTF-8.") from None
    return json.loads(json.dumps(config))  # which joins the two escapes of a character such as an emoji


def _check_keys(entry: dict[str, Any], place: str) -> None:
    """A key that is not understood may have been meant to keep a tool from running."""
    for key in entry:
        if key not in _KEYS and not key.startswith(("$", "_", "//")):  # as comments are written in JSON
            meant = [_MEANT[key]] if key in _MEANT else difflib.get_close_matches(key, _KEYS, 1)
            fix = f"Did you mean {meant[0]!r}?" if meant else f"Remove it, or rename it to '_{key}'."
            raise ValueError(f"{place} has the unknown key {key!r}. {fix}")


def arguments_of(entry: Any, path: Path) -> dict[str, Any]:
    """The arguments of `MCPServer` for one entry. Raises `ValueError`, which quotes none of its values."""
    if not isinstance(entry, dict):
        raise ValueError('it must look like {"command": "...", "args": []}')
    entry = {key: value for key, value in entry.items() if value is not None}
    for key, kind in _TYPES.items():
        if key in entry and not isinstance(entry[key], kind):
            raise ValueError(f"its {key!r} must be {_KINDS[kind]}")
    if "sse" in map(entry.get, ("type", "transport", "transportType")):
        raise ValueError("it uses the old SSE transport. Give its streamable HTTP url")
    if entry.get("envFile"):
        warn(
            f'{path}: "envFile" is not read. Put those variables in the environment, and name them in "env".'
        )
    entry["url"] = next(filter(None, map(entry.get, (*_URLS, "url"))), None)
    if _logs_in(entry.get("oauth", False)):
        entry["auth"] = "oauth"
    arguments = {key: _expanded(entry[key], path) for key in _TEXTS if entry.get(key)}
    arguments |= {key: entry[key] for key in _FLAGS if key in entry}
    if len(includes := [key for key in _INCLUDES if key in entry]) > 1:
        raise ValueError(f"it has both {includes[0]!r} and {includes[1]!r}. Keep one")
    return {
        **arguments,
        "include": entry[includes[0]] if includes else ("*",),
        "exclude": [name for key in _EXCLUDES for name in entry.get(key, ())],
        "options": entry.get("toolOptions", {}),
    }


def _logs_in(oauth: Any) -> bool:
    if isinstance(oauth, dict):
        if others := oauth.keys() - {"enabled"}:
            raise ValueError(f"its 'oauth' has {min(others)!r}, which needs a BrowserAuth, given in Python")
        oauth = oauth.get("enabled", True)
    return oauth is True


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
