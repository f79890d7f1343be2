"""One reply of one model, which is counted against the budget as it is read."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Self

import anyio

from planstream.asking.metering import Meter
from planstream.models.protocol import Chunk, Finish, Model, Request, SafetyStop, closing
from planstream.scheduler.errors import ModelError, PlanstreamError, describe
from planstream.scheduler.limits import Usage
from planstream.scheduler.node import Call

SECONDS_FOR_THE_COUNT = 0.5


class ModelStream:
    """The chunks of one request's reply. Making one admits the request, and `close` settles its account."""

    def __init__(self, call: Call, model: Model, request: Request) -> None:
        self._meter = Meter(call, model, request)
        self._budget = call.budget
        self.tally = self._meter.tally
        self._chunks = self._metered(model, replace(request, tally=self._meter.tally))
        self._has_failed = self._has_ended = self._is_closed = False

    @property
    def usage(self) -> Usage:
        return self._meter.counted

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if not self._has_ended and (self._is_closed or self._has_failed):
            raise ModelError("this reply was left unfinished. A hook may read only one reply at a time.")
        try:
            return await anext(self._chunks)
        except Exception as error:
            self._has_ended = isinstance(error, StopAsyncIteration)
            self._has_failed = not self._has_ended
            if isinstance(error, SafetyStop):  # no strategy or hook may try again, and no other call starts
                self._budget.abort(error)
            raise

    async def _metered(self, model: Model, request: Request) -> AsyncGenerator[Chunk, None]:
        with as_model_errors():
            async with closing(model.stream(request)) as chunks:
                async for chunk in chunks:
                    if isinstance(chunk, Finish):
                        self._meter.finish = chunk
                    elif chunk:
                        self._meter.add(chunk, may_refuse=not self._is_closed)
                    yield chunk

    async def close(self, *, is_enough: bool) -> None:
        """If what was read `is_enough`, the end may still be worth a wait, for the provider's count."""
        if self._is_closed:
            return
        self._is_closed = True
        try:
            if is_enough and not self._has_ended and self._meter.needs_the_count:
                with anyio.move_on_after(SECONDS_FOR_THE_COUNT), suppress(Exception):
                    async for _ in self._chunks:
                        pass
        finally:
            try:
                await self._chunks.aclose()
            finally:
                self._meter.settle(refused=self._has_failed)


@contextmanager
def as_model_errors() -> Iterator[None]:
    try:
        yield
    except PlanstreamError:
        raise
    except Exception as error:
        raise ModelError(f"the model failed: {describe(error)}") from error
