"""The backend for a tool whose `worker` is a Dask `Client`.

Both contracts are applied on the cluster, so results can stay there.

Dask runs a task again if its worker dies, or if its result is lost. That suits a read. Any other
call first sets a flag on Dask's scheduler, and refuses to run if the flag was already set.
"""

import uuid
from dataclasses import dataclass
from typing import Any

from planstream.workers.backends.executors import until_done
from planstream.workers.backends.parcels import call_to_the_end, pack_call, unpack
from planstream.workers.backends.remote import Remote, remotes_in, replaced
from planstream.workers.callee import Callee
from planstream.workers.isolation import detach
from planstream.workers.job import Job, RunJob
from planstream.workers.threads import on_thread


@dataclass(slots=True)
class _Input:
    """A placeholder for an argument of a Dask task that is the result of another task."""

    index: int


def on_cluster(client: Any) -> RunJob:
    if client.asynchronous:
        raise ValueError("a Dask client that serves as a worker must not be asynchronous=True")

    async def run(job: Job) -> Any:
        tool, futures = job.tool, []

        def refer(remote: Remote) -> _Input:
            futures.append(remote.future)
            return _Input(len(futures) - 1)

        unchecked = [name for name, value in job.arguments.items() if remotes_in(value)]
        arguments = {name: replaced(value, Remote, refer) for name, value in job.arguments.items()}
        context = job.context() if tool.contract.context_parameter else None
        key = f"{tool.name}-{uuid.uuid4().hex}"
        flag = None if tool.effect == "read" or tool.idempotent else key
        options = {
            "name": tool.name,
            "effect": tool.effect,
            "returns": tool.returns,
            "fails_if": tool.fails_if,
        }
        task = pack_call((tool, options, arguments, unchecked, context))
        future = client.submit(_task, task, flag, *futures, key=key)
        await until_done(future)
        if tool.effect == "read" and future.status == "finished":
            return Remote(future)
        return await on_thread(lambda: _collect(client, future, flag))

    return run


def _collect(client: Any, future: Any, flag: str | None) -> Any:
    from distributed import Event

    value = future.result()
    if flag:
        future.cancel()  # so that nothing can have it run again, and the flag can go
        Event(flag, client).clear()
    return value


def _task(packed: bytes, flag: str | None, *inputs: Any) -> Any:
    from distributed import Event

    function, options, arguments, unchecked, context = unpack(packed)
    tool = function if isinstance(function, Callee) else Callee(function, **options)
    arrived = {name: replaced(arguments[name], _Input, lambda i: inputs[i.index]) for name in unchecked}
    checked = tool.check(arrived)
    arguments |= {name: detach(checked[name]) for name in arrived}  # other tasks here share the inputs
    if flag:
        started = Event(flag)
        if started.is_set():
            raise RuntimeError(
                "its worker was lost after it had started. It may have taken effect, so it is not run again"
            )
        started.set()
    return tool.accept(call_to_the_end(tool.bind(arguments, lambda: context)))
