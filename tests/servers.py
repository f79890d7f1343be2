"""Serves HTTP with uvicorn on a free loopback port, from a program or in the test's own event loop."""

import asyncio
import contextlib
import re
import subprocess

import uvicorn


@contextlib.contextmanager
def serving(*command):
    """The command's last argument is the port. Gives the address of its MCP endpoint."""
    with subprocess.Popen([*map(str, command), "0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if "running on" in line)
            yield re.search(r"http://\S+", line)[0] + "/mcp"
        finally:
            process.kill()


@contextlib.asynccontextmanager
async def served(app, port=0):
    """Gives the address of an ASGI app."""
    config = uvicorn.Config(app, host="127.0.0.1", port=port, log_config=None, ws="none")
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup()
    try:
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        for listener in server.servers:
            listener.close()
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        await asyncio.gather(*server.server_state.tasks, return_exceptions=True)
        await server.lifespan.shutdown()
