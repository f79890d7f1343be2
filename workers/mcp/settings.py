"""Describes one MCP server: how to reach it, and what to make of its tools."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from planstream.workers.mcp.config import warn
from planstream.workers.options import ToolOptions, check_option_names
from planstream.workers.policies.chain import Policy


@dataclass(kw_only=True)
class ServerSettings:
    """The fields of an `MCPServer`, which explains each, and their checks."""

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

    def _warn_once(self, message: str) -> None:
        """Each run may connect anew, and need not hear the same of this server again."""
        if message not in self._warned:
            self._warned.add(message)
            warn(message)


def plain_name(name: str) -> str:
    return re.sub(r"[^\w.-]|^[.-]", "_", name)
