"""The `MCPServer` class, a toolset that is made by hand or from a configuration file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from planstream.scheduler.detached import Shared
from planstream.workers.mcp.config import arguments_of, entries_in
from planstream.workers.mcp.settings import ServerSettings
from planstream.workers.selection import warn
from planstream.workers.tool import AnyTool


@dataclass(kw_only=True)
class MCPServer(ServerSettings):
    """An MCP server whose tools an agent may call.

    Pass it among `tools`. Give a `command` to start, or the `url` of a streamable HTTP server.

    Attributes:
        name: Put before a tool's name, if another tool has the same one.
        auth: For a `url`: "oauth" to log in through the browser, or any `httpx2.Auth`.
        options: Tool options by the tool's name, or by a pattern such as "get_*". They override its hints.
        include: The names or patterns of the only tools to take.
        exclude: Those of the tools to leave out.
        startup: Seconds that it may take to start and list its tools: 60, or 360 with a login in the browser.
        optional: Go on without it while it is down. Its tools are always named `SERVER.NAME`.
        instructions: Show a model what the server says of its tools, unless one of them is `untrusted`.
        elicit: Answers the server's questions. It gets an `Elicitation`, and returns the form's fields,
            True to agree, False to decline, or None to dismiss it. With none, each question is declined.
    """

    def open_tools(self) -> AbstractAsyncContextManager[Sequence[AnyTool]]:
        from planstream.workers.mcp.client import tools_of

        return Shared(lambda: tools_of(self))

    @classmethod
    def from_config(cls, path: str | os.PathLike[str]) -> list[MCPServer]:
        """The servers under `mcpServers` or `servers` in a JSON file. `${NAME}` is an environment variable.

        An entry that cannot be used is left out, with a warning. If none can, or if one has a key that is not
        known, this raises `ValueError`.
        """
        servers, problems = [], []
        for name, entry in entries_in(Path(path)).items():
            try:
                servers.append(cls(name=name, **arguments_of(entry, Path(path))))
            except (ValueError, TypeError) as error:
                problems.append(f"{path}: the server {name!r} cannot be used: {str(error).rstrip('.')}.")
        if problems and not servers:
            raise ValueError("\n".join(problems))
        for problem in problems:
            warn(problem)
        return servers
