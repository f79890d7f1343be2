"""Describes one MCP server: how to reach it, and what to make of its tools."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from planstream.workers.mcp.elicitation import Elicit
from planstream.workers.selection import Selection

SECONDS_TO_START = 60
SECONDS_TO_LOG_IN = 300  # for which the SDK waits for the browser


@dataclass(kw_only=True)
class ServerSettings(Selection):
    """The fields of an `MCPServer`, which explains each, and their checks."""

    kind = "MCP server"
    name: str = "mcp"
    command: str | None = None
    args: Sequence[str] = field(default=(), repr=False)  # any of these may hold a key
    env: Mapping[str, str] | None = field(default=None, repr=False)
    cwd: str | os.PathLike[str] | None = None
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] | None = field(default=None, repr=False)
    auth: Any = field(default=None, repr=False)
    startup: float | None = None
    optional: bool = False
    instructions: bool = True
    elicit: Elicit | None = None
    _left_until: float = field(default=0, init=False, repr=False, compare=False)  # after it has hung

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_lists("args")
        if (self.command is None) == (self.url is None):
            raise ValueError(f"{self._title} needs either a `command` or a `url`")
        if self.auth is not None and self.url is None:
            raise ValueError(f"{self._title}: `auth` is for a `url`. Give a command its key in `env`.")
        if isinstance(self.auth, str) and self.auth != "oauth":
            raise ValueError(
                f'{self._title}: `auth` must be "oauth" or an httpx2.Auth. Put a key in `headers`.'
            )
        if not (self.elicit is None or callable(self.elicit)):
            raise TypeError(f"{self._title}: `elicit` must be a function of an Elicitation")
        if importlib.util.find_spec("mcp") is None:
            raise ValueError('MCP needs the `mcp` extra. In a clone of planstream, run: pip install ".[mcp]"')
        has_login = False
        if self.auth is not None:
            from mcp.client.oauth import BrowserAuth

            self.auth = BrowserAuth("planstream") if self.auth == "oauth" else self.auth
            has_login = isinstance(self.auth, BrowserAuth)
        if self.startup is None:
            self.startup = SECONDS_TO_START + SECONDS_TO_LOG_IN * has_login
