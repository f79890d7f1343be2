"""Starts a program that serves HTTP with uvicorn on a free loopback port."""

import contextlib
import re
import subprocess


@contextlib.contextmanager
def serving(*command):
    """The command's last argument is the port. Gives the address of its MCP endpoint."""
    with subprocess.Popen([*map(str, command), "0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if "running on" in line)
            yield re.search(r"http://\S+", line)[0] + "/mcp"
        finally:
            process.kill()
