"""Reads a status and Retry-After from the errors of httpx, requests, aiohttp, urllib and SDKs."""

import datetime
import math
from contextlib import suppress
from typing import Any

DEFAULT_PAUSE = 1.0  # after a 429 that names no time
LONGEST_PAUSE = 300.0


def status_of(error: BaseException) -> int | None:
    for source in (error, getattr(error, "response", None)):
        for name in ("status_code", "status"):
            if isinstance(status := getattr(source, name, None), int):
                return status
    return None


def retry_after(error: BaseException) -> float | None:
    """The seconds that the error asks us to wait: its `retry_after`, or that header."""
    value = getattr(error, "retry_after", None)
    for source in (error, getattr(error, "response", None)):
        headers: Any = getattr(source, "headers", None)
        if value is None and hasattr(headers, "items"):
            value = next((text for name, text in headers.items() if str(name).lower() == "retry-after"), None)
    if value is None:
        return None
    with suppress(TypeError, ValueError):
        seconds = value.total_seconds() if isinstance(value, datetime.timedelta) else float(value)
        return None if math.isnan(seconds) else max(seconds, 0)
    with suppress(TypeError, ValueError):
        from email.utils import parsedate_to_datetime  # slow to import, and rarely needed

        return max(
            (parsedate_to_datetime(str(value)) - datetime.datetime.now(datetime.UTC)).total_seconds(), 0
        )
    return None


def pause_asked_by(error: BaseException) -> float:
    """How long all users of the service should hold off, which is mostly not at all."""
    asked = retry_after(error)
    if asked is None:
        return DEFAULT_PAUSE if status_of(error) == 429 else 0
    return min(asked, LONGEST_PAUSE)
