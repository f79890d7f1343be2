"""Puts an MCP server's questions to the application, which may ask its user."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from planstream.workers.contracts.contract import Misfit, Schema
from planstream.workers.threads import on_thread


@dataclass(frozen=True, slots=True)
class Elicitation:
    """A question that an MCP server has for the user, in the middle of a call.

    Attributes:
        server: The name of the `MCPServer`. Show it, so that the user knows who is asking.
        message: The question. The server wrote it, so show it as text.
        schema: The JSON Schema of the form to fill in. It is None if there is a `url`.
        url: A page that the server wants the user to visit. planstream never opens it.
    """

    server: str
    message: str
    schema: Schema | None = None
    url: str | None = None


Answer: TypeAlias = Mapping[str, Any] | bool | None
Elicit: TypeAlias = Callable[[Elicitation], Answer | Awaitable[Answer]]


async def reply_to(question: Elicitation, elicit: Elicit) -> dict[str, Any]:
    """The fields of MCP's `ElicitResult`. Raises `ValueError` for an answer that does not fit the form."""
    from planstream.workers.contracts.json_schema import SchemaContract

    is_async = inspect.iscoroutinefunction(elicit)
    given = elicit(question) if is_async else await on_thread(lambda: elicit(question))
    answer = await given if inspect.isawaitable(given) else given
    if answer is None or answer is False:
        return {"action": "cancel" if answer is None else "decline"}
    if not (answer is True or isinstance(answer, Mapping)):
        raise ValueError(f"it must return a dict, True, False or None, not a {type(answer).__name__}")
    if question.schema is None:
        return {"action": "accept"}
    form = SchemaContract("elicit", "", question.schema, None)
    try:
        return {"action": "accept", "content": form.check_arguments({} if answer is True else answer)}
    except Misfit as misfit:
        raise ValueError(f"it does not fit the form, at {misfit.explain('answer')}") from None
