"""Describes one MCP server, and reads the usual file that describes several."""

from __future__ import annotations

import importlib.util
import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from planstream.scheduler.detached import Shared
from planstream.workers.options import Policy, ToolOptions
from planstream.workers.tool import AnyTool


@dataclass(kw_only=True)
class MCPServer:
    """An MCP server whose tools an agent may call.

    Pass it among `tools`. Give a `command` to start, or the `url` of a streamable HTTP server.

    Attributes:
        name: Put before a tool's name, if another tool has the same one.
        options: Tool options by the tool's name, or under "*" for all. They override the server's hints.
        startup: Seconds that it may take to start and list its tools.
    """

    name: str = "mcp"
    command: str | None = None
    args: Sequence[str] = field(default=(), repr=False)  # any of these may hold a key
    env: Mapping[str, str] | None = field(default=None, repr=False)
    cwd: str | os.PathLike[str] | None = None
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] | None = field(default=None, repr=False)
    options: Mapping[str, ToolOptions] = field(default_factory=dict)
    startup: float = 60
    # A tool's limits and cache outlast each connection.
    _policies: dict[str, Policy] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.name = plain_name(self.name)
        if (self.command is None) == (self.url is None):
            raise ValueError(f"MCP server {self.name!r} needs either a `command` or a `url`")
        if isinstance(self.args, str):
            raise ValueError(f"MCP server {self.name!r}: `args` must be a list of strings")
        if importlib.util.find_spec("mcp") is None:
            raise ValueError('MCP needs the `mcp` extra. In a clone of planstream, run: pip install ".[mcp]"')

    def open_tools(self) -> AbstractAsyncContextManager[Sequence[AnyTool]]:
        from planstream.workers.mcp.client import tools_of

        return Shared(lambda: tools_of(self, self._policies))

    @classmethod
    def from_config(cls, path: str | os.PathLike[str]) -> list[MCPServer]:
        """The servers under `mcpServers` in a JSON file. `${NAME}` is an environment variable."""
        try:
            config = json.loads(Path(path).read_bytes())
        except OSError as error:
            raise ValueError(f"cannot read {path}: {error.strerror}") from error
        except ValueError as error:
            raise ValueError(
                f"{path} is not JSON: {error}. Save it as UTF-8, with no comment or trailing comma."
            ) from None
        entries = config.get("mcpServers", config.get("servers")) if isinstance(config, dict) else None
        if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
            raise ValueError(
                f'{path} must look like {{"mcpServers": {{"NAME": {{"command": "...", "args": []}}}}}}'
            )
        servers = []
        for name, entry in entries.items():
            if entry.get("disabled"):
                continue
            if entry.get("type") == "sse":
                raise ValueError(
                    f"{path}: server {name!r} uses the old SSE transport. Give its streamable HTTP url."
                )
            given = {
                key: entry[key]
                for key in ("command", "args", "env", "cwd", "url", "headers")
                if entry.get(key)
            }
            servers.append(cls(name=name, options=entry.get("toolOptions", {}), **_expanded(given, path)))
        return servers


def plain_name(name: str) -> str:
    return re.sub(r"[^\w.-]|^[.-]", "_", name)


def _expanded(value: Any, path: object) -> Any:
    def variable(match: re.Match[str]) -> str:
        found = os.environ.get(match[1], match[2])
        if found is None:
            raise ValueError(f"{path} uses the environment variable {match[1]}, which is not set")
        return found

    if isinstance(value, dict):
        return {key: _expanded(item, path) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, path) for item in value]
    return re.sub(
        r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}",
        variable,
        value if isinstance(value, str) else json.dumps(value),
    )
