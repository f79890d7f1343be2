"""The backend for `worker="process"`.

Each call has a process to itself, which a timeout or a cancellation kills.

The standard library's pool cannot do that: it cannot stop one call, and one death breaks them all.
Idle processes are kept for later calls of any run.
"""

import atexit
import os
import queue
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO, Any

from planstream.workers.backends.parcels import outcome_of, pack_call, portable, run_packed
from planstream.workers.job import Job
from planstream.workers.limiter import Limiter
from planstream.workers.threads import on_thread

CORES = Limiter(
    concurrency=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
)
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class WorkerDied(RuntimeError):
    """The error raised when a worker process ends without giving the outcome of its call."""


class _Process:
    """One worker process, and the connection over which it takes calls."""

    def __init__(self) -> None:
        self.path = list(sys.path)
        self.popen = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, self.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        self._talking = threading.Lock()

    def exchange(self, request: bytes | None) -> bytes:
        """Blocks. Send this, if anything, and read one message."""
        assert self.popen.stdin
        assert self.popen.stdout
        with self._talking, suppress(OSError, EOFError, ValueError):
            if request is not None:
                _send(self.popen.stdin, request)
            return _receive(self.popen.stdout)
        raise WorkerDied(f"its worker process died, with exit status {self.popen.wait()}")

    def stop(self) -> None:
        if hasattr(os, "killpg") and self.popen.returncode is None:
            with suppress(OSError):
                os.killpg(self.popen.pid, signal.SIGKILL)  # and whatever the tool has started
        self.popen.kill()
        self.popen.wait()
        for pipe in (self.popen.stdin, self.popen.stdout):
            with suppress(OSError):
                # A child of the tool's may still hold the pipe, and so keep its reader blocked.
                if pipe and self._talking.acquire(timeout=0.05):
                    self._talking.release()
                    pipe.close()


_idle: list[_Process] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _idle.pop().stop()


def _take() -> _Process:
    with suppress(IndexError):
        while True:
            process = _idle.pop()
            if process.popen.poll() is None and process.path == sys.path:
                return process
            process.stop()
    return _Process()


async def run_in_process(job: Job) -> Any:
    request = pack_call(portable(job))
    process = _take()
    try:
        with job.untimed():  # starting Python, and importing the tool's module
            reply = await on_thread(lambda: process.exchange(request))
        reply = reply or await on_thread(lambda: process.exchange(None))
    except BaseException:
        process.stop()
        raise
    _idle.append(process)
    return job.accept(outcome_of(reply))


def serve() -> None:
    """The worker process. It sends an empty message once it has loaded a call, and then the outcome."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what a tool prints must not get among the replies
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        with suppress(EOFError):
            while True:
                inbox.put(_receive(requests))
        os._exit(0)  # the parent has gone, even if by SIGKILL

    threading.Thread(target=listen, daemon=True).start()
    while True:
        outcome = run_packed(inbox.get(), loaded=lambda: _send(replies, b""))
        sys.stdout.flush()
        _send(replies, outcome)


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8))
    pipe.write(message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    header = pipe.read(8)
    message = pipe.read(size := int.from_bytes(header))
    if len(header) < 8 or len(message) < size:
        raise EOFError
    return message
