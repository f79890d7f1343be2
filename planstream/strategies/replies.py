"""Reads the replies of a strategy's roles: a record, or reasoning that ends in an answer."""

import re
from typing import Any

from pydantic import BaseModel, model_validator

_ANSWER = re.compile(r"^[ *#>-]*(?:\d+[.)] )?\**(?:final )?answer\**:", re.IGNORECASE | re.MULTILINE)


# The base of the structured replies that strategies ask a model for. Its docstring is sent to models.
class RoleReply(BaseModel):
    """What a role replies. Models write null for a field that they mean to leave out."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


def marked_answer(text: str) -> str | None:
    """What follows the last `Answer:`, without its emphasis, or the chat after a one-line answer."""
    *before, answer = _ANSWER.split(text)
    answer = answer.lstrip("*").strip() if before else ""
    first = answer.partition("\n\n")[0].strip()
    return (answer if "\n" in first or first.endswith(":") else first).removesuffix("**") or None
