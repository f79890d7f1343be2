"""Makes the `RunContext` that the functions of pydantic-ai take in place of a `Context`."""

import dataclasses
from typing import Any

from pydantic_ai import RunContext, RunUsage
from pydantic_ai.models.test import TestModel

from planstream.workers.context import Context
from planstream.workers.frameworks import HOST_CONTEXT


def run_context(context: Context, name: str | None = None, *, approved: bool = False) -> RunContext[Any]:
    """The host agent's own inside `plan_tool`. Elsewhere its model and its messages are placeholders."""
    host = HOST_CONTEXT.get()
    return dataclasses.replace(
        host if isinstance(host, RunContext) else RunContext(deps=None, model=TestModel(), usage=RunUsage()),
        deps=context.deps,
        tool_name=name,
        tool_call_id=context.idempotency_key,
        retry=context.attempt - 1,
        tool_call_approved=approved,
    )
