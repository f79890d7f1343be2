"""Describes one MCP server: how to reach it, and what to make of its tools."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from planstream.scheduler.detached import Shared
from planstream.workers.mcp.config import arguments_of, entries_in, warn
from planstream.workers.options import Policy, ToolOptions, check_option_names
from planstream.workers.tool import AnyTool


@dataclass(kw_only=True)
class MCPServer:
    """An MCP server whose tools an agent may call.

    Pass it among `tools`. Give a `command` to start, or the `url` of a streamable HTTP server.

    Attributes:
        name: Put before a tool's name, if another tool has the same one.
        auth: An `httpx2.Auth` for a `url`, such as one of the SDK's own for OAuth.
        options: Tool options by the tool's name, or by a pattern such as "get_*". They override its hints.
        include: The names or patterns of the only tools to take.
        exclude: Those of the tools to leave out.
        startup: Seconds that it may take to start and list its tools.
    """

    name: str = "mcp"
    command: str | None = None
    args: Sequence[str] = field(default=(), repr=False)  # any of these may hold a key
    env: Mapping[str, str] | None = field(default=None, repr=False)
    cwd: str | os.PathLike[str] | None = None
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] | None = field(default=None, repr=False)
    auth: Any = field(default=None, repr=False)
    options: Mapping[str, ToolOptions] = field(default_factory=dict)
    include: Sequence[str] = ("*",)
    exclude: Sequence[str] = ()
    startup: float = 60
    # A tool's limits and cache outlast each connection.
    _policies: dict[str, Policy] = field(default_factory=dict, init=False, repr=False, compare=False)
    _warned: set[str] = field(default_factory=set, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.name = plain_name(self.name)
        if (self.command is None) == (self.url is None):
            raise ValueError(f"MCP server {self.name!r} needs either a `command` or a `url`")
        for name in ("args", "include", "exclude"):
            if isinstance(getattr(self, name), str):
                raise ValueError(f"MCP server {self.name!r}: `{name}` must be a list of strings")
        if self.auth is not None and self.url is None:
            raise ValueError(
                f"MCP server {self.name!r}: `auth` is for a `url`. Give a command its key in `env`."
            )
        for pattern, options in self.options.items():
            try:
                check_option_names(options)
            except TypeError as error:
                raise TypeError(f"MCP server {self.name!r}, options for {pattern!r}: {error}") from None
        if importlib.util.find_spec("mcp") is None:
            raise ValueError('MCP needs the `mcp` extra. In a clone of planstream, run: pip install ".[mcp]"')

    def open_tools(self) -> AbstractAsyncContextManager[Sequence[AnyTool]]:
        from planstream.workers.mcp.client import tools_of

        return Shared(lambda: tools_of(self, self._policies))

    def _warn_once(self, message: str) -> None:
        """Each run may connect anew, and need not hear the same of this server again."""
        if message not in self._warned:
            self._warned.add(message)
            warn(message)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str]) -> list[MCPServer]:
        """The servers under `mcpServers` or `servers` in a JSON file. `${NAME}` is an environment variable.

        An entry that cannot be used is left out, with a warning. If none can, this raises `ValueError`.
        """
        servers, problems = [], []
        for name, entry in entries_in(Path(path)).items():
            try:
                if not (isinstance(entry, dict) and entry.get("disabled")):
                    servers.append(cls(name=name, **arguments_of(entry, Path(path))))
            except (ValueError, TypeError) as error:
                problems.append(f"{path}: the server {name!r} cannot be used: {str(error).rstrip('.')}.")
        if problems and not servers:
            raise ValueError("\n".join(problems))
        for problem in problems:
            warn(problem)
        return servers


def plain_name(name: str) -> str:
    return re.sub(r"[^\w.-]|^[.-]", "_", name)
