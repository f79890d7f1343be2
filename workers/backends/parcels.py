"""Takes a call to another process, and its outcome back.

cloudpickle sends what cannot be imported there by value: closures, and a script's or a notebook's
own functions. So no worker process ever runs the user's `__main__` again.
"""

import asyncio
import functools
import inspect
import traceback
from collections.abc import AsyncIterator, Callable
from typing import Any

from planstream.scheduler.errors import describe
from planstream.workers.frameworks.signals import raise_if_model_retry
from planstream.workers.generators import collected, finished
from planstream.workers.job import Job


def portable(job: Job) -> functools.partial[Any]:
    """By way of the `Tool`, since that, and not its function, is what the module's name refers to."""
    bound = job.bound(copy=False)
    return functools.partial(job.tool, *bound.args, **bound.keywords)


def call_to_the_end(function: Callable[[], Any]) -> Any:
    """On a thread that has no event loop."""
    try:
        result = function()
        if inspect.isawaitable(result) or isinstance(result, AsyncIterator):
            return asyncio.run(finished(result))
        return collected(result)
    except Exception as error:
        raise_if_model_retry(error)
        raise


def pack(value: Any, what: str) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise TypeError(f"{what} cannot be sent to another process: {describe(error)}") from error


def unpack(packed: bytes) -> Any:
    import pickle

    return pickle.loads(packed)


def pack_call(call: object) -> bytes:
    return pack(call, "the tool, its arguments or its deps")


def run_packed(packed: bytes, loaded: Callable[[], None] = lambda: None) -> bytes:
    """Runs in the other process, and never raises."""
    try:
        function = unpack(packed)
        loaded()
        return pack((call_to_the_end(function), None), "the result")
    except BaseException as error:
        error.add_note(
            "In its worker process:\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip()
        )
        try:
            unpack(outcome := pack((None, error), "the error"))  # many exceptions cannot be rebuilt
        except Exception:
            return pack((None, RuntimeError(describe(error))), "the error")
        return outcome


def outcome_of(packed: bytes) -> Any:
    value, error = unpack(packed)
    if error is None:
        return value
    raise RuntimeError("the tool was interrupted") if isinstance(error, KeyboardInterrupt) else error
