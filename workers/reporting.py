"""Passes what a tool says of its progress to the run's listeners, from the event loop or from a thread."""

import threading
from contextlib import suppress

import anyio
import anyio.from_thread
from anyio.lowlevel import current_token

from planstream.scheduler.driver import Driver
from planstream.scheduler.events import Progress
from planstream.scheduler.node import Call
from planstream.scheduler.secrets import without_keys


class Reporter:
    """The way from one call to the listeners. It is made on the event loop."""

    def __init__(self, driver: Driver, call: Call) -> None:
        self._driver, self._call = driver, call
        self._token, self._thread = current_token(), threading.get_ident()

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """In another process there is none."""
        return type(None), ()

    def report(self, text: str) -> None:
        if self._call.settled or self._call.guessed:
            return
        if threading.get_ident() == self._thread:
            self._driver.emit(Progress(self._driver.now(), self._call.name, without_keys(str(text))))
        else:
            with suppress(anyio.RunFinishedError):  # the thread has outlived its run
                anyio.from_thread.run_sync(self.report, text, token=self._token)

    async def pace(self) -> None:
        if self._driver.pace and threading.get_ident() == self._thread:
            await self._driver.pace()
