"""A real PostgreSQL server, or a real pooler before one, on a loopback port for as long as a block lasts."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import urllib.parse
from pathlib import Path


def programs():
    """The folder of its programs. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).parent


def pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def _user():
    return "nobody" if os.geteuid() == 0 else None  # both programs refuse to run as root


@contextlib.contextmanager
def running_postgres(options=""):
    user, port = _user(), free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs() / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=test", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C")
        options = f"-p {port} -h 127.0.0.1 -k {folder} {options}"
        run("pg_ctl", "start", "--wait", "-l", f"{folder}/log", "-o", options)
        try:
            yield f"postgresql://test@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


POOLER = """
[databases]
* = host=127.0.0.1 port={server}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
server_reset_query_always = 1
log_connections = 0
log_disconnections = 0
log_stats = 0
"""


@contextlib.contextmanager
def running_pooler(url):
    """pgbouncer in transaction mode. It wipes the session after each transaction, so none can rely on it."""
    server, port = urllib.parse.urlsplit(url).port, free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "users").write_text('"test" ""\n')
        Path(folder, "pooler.ini").write_text(POOLER.format(server=server, port=port))
        command = [pgbouncer(), "pooler.ini"]
        with subprocess.Popen(command, user=_user(), cwd=folder, stderr=subprocess.PIPE, text=True) as pooler:
            try:
                assert any("process up" in line for line in pooler.stderr), "pgbouncer did not start"
                yield url.replace(f":{server}/", f":{port}/")
            finally:
                pooler.kill()
