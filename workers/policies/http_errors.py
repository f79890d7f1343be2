"""Reads a status and Retry-After from the errors of httpx, requests, aiohttp, urllib, botocore and SDKs."""

import datetime
import math
import re
from contextlib import suppress
from typing import Any

from planstream.scheduler.errors import Rejected

DEFAULT_PAUSE = 1.0  # after a 429 that names no time
LONGEST_PAUSE = 300.0

# AWS says that a caller is too fast with one of these codes, mostly under the status 400.
_THROTTLED = re.compile(r"Throttl|TooManyRequests|SlowDown|ThroughputExceeded|LimitExceeded|PriorRequestNot")


class HTTPError(Exception):
    """The error raised when a server answers with an HTTP error. `retries` and limiters read its status."""

    def __init__(self, message: str, status_code: int, retry_after: str | None) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.headers = {"retry-after": retry_after} if retry_after else {}


class TurnedAway(Rejected):
    """The error raised when a service did not take a request: it answered 429, or could not be reached.

    Unlike any other `Rejected`, it is worth another try. It has the status and the delay of its `cause`.
    """

    def __init__(self, message: str, cause: BaseException | None = None) -> None:
        super().__init__(message)
        self.status_code = None if cause is None else status_of(cause)
        self.retry_after = None if cause is None else retry_after(cause)


def status_of(error: BaseException) -> int | None:
    if isinstance(status := _of_aws(error, "ResponseMetadata").get("HTTPStatusCode"), int):
        code = str(_of_aws(error, "Error").get("Code"))
        # A transaction in progress may yet take effect, so that is a conflict and not a refusal.
        return 409 if "TransactionInProgress" in code else 429 if _THROTTLED.search(code) else status
    for source in (error, getattr(error, "response", None)):
        for name in ("status_code", "status"):
            if isinstance(status := getattr(source, name, None), int):
                return status
    return None


def retry_after(error: BaseException) -> float | None:
    """The seconds that the error asks us to wait: its `retry_after`, or else a header."""
    value, headers = getattr(error, "retry_after", None), _headers_of(error)
    if value is None:
        with suppress(KeyError, TypeError, ValueError):
            value = float(headers["retry-after-ms"]) / 1000
    if value is None:
        value = headers.get("retry-after")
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


def _headers_of(error: BaseException) -> dict[str, Any]:
    sources: list[Any] = [
        _of_aws(error, "ResponseMetadata").get("HTTPHeaders"),
        getattr(getattr(error, "response", None), "headers", None),
        getattr(error, "headers", None),
    ]
    return {str(name).lower(): text for s in sources if hasattr(s, "items") for name, text in s.items()}


def _of_aws(error: BaseException, part: str) -> dict[str, Any]:
    """botocore's `response` is a dict of dicts, where other libraries have an object."""
    response = getattr(error, "response", None)
    found = response.get(part) if isinstance(response, dict) else None
    return found if isinstance(found, dict) else {}
