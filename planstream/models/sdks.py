"""The code that the OpenAI and Anthropic adapters share: what they need, and how they fail."""

import importlib.util
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from planstream.models.endings import OVERFULL, error_kind
from planstream.models.protocol import BrokenStream, Unavailable
from planstream.scheduler.errors import ModelError


def require(extra: str, *modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise ModelError(
                f"this needs planstream's `{extra}` extra, for the package {module}. "
                f'In a clone of planstream, run: pip install ".[{extra}]"'
            )


@contextmanager
def plain_errors(subject: str, sdk: ModuleType, client: Any, begun: Callable[[], bool]) -> Iterator[None]:
    """The SDK has already retried what failed before the reply had `begun`.

    Its errors are not chained: they may quote the key, and a traceback would print them.
    """
    try:
        yield
    except Exception as error:
        lost = isinstance(error, sdk.APIConnectionError) or type(error).__module__.startswith("httpx")
        if lost and begun():
            raise BrokenStream(
                f"{subject}: the reply stalled or broke off ({type(error).__name__})."
            ) from None
        if lost:
            address = client.base_url.copy_with(userinfo=b"", query=None)
            raise Unavailable(f"{subject}: no reply from {address} ({error}) Check that it is up.") from None
        if not isinstance(error, sdk.APIError):
            raise
        body = error.body.get("error", error.body) if isinstance(error.body, dict) else None
        body = body if isinstance(body, dict) else {}
        message = without_key(str(body.get("message", error.message)), client)
        code = without_key(str(body.get("code") or body.get("type") or ""), client)
        status = getattr(error, "status_code", 200)
        said = (
            f"{subject}: the server answered {'with an error' if status == 200 else status}: {message:.500}"
        )
        said += f" ({code:.60})" * bool(code)
        raise error_kind(code, status, begun=begun())(
            said + _fix(status, said, sdk.__name__.upper())
        ) from None


def without_key(text: str, client: Any) -> str:
    key = getattr(client, "api_key", None) or getattr(client, "auth_token", None)
    return re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "[key]", text) if key else text


def address_of(prefix: str, client: Any, base_url: str | None) -> str | None:
    """Where a model's requests go, or None for its provider's own servers."""
    return (
        str(getattr(client, "base_url", "") if client else base_url or os.getenv(f"{prefix}_BASE_URL", ""))
        or None
    )


def _fix(status: int, message: str, prefix: str) -> str:
    if OVERFULL.search(message):
        return " Pass less history or fewer tools, or lower the strategy's max_shown."
    if status == 400 and "/v1/responses" in message:
        return " Name the model as openai-responses:NAME, or use OpenAIResponsesModel."
    return {
        401: f" Check {prefix}_API_KEY.",
        404: f" Check the model's name and {prefix}_BASE_URL.",
        429: " It was retried. Lower Limits.concurrency, or raise your quota.",
    }.get(status, "")
