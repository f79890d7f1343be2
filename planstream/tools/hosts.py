"""Gives `plan_tool`'s function the signature by which a host framework hands it its context.

From that context come the host's `deps`, and a run id that is the same whenever the host makes the same tool
call again. No provider's call id is trusted for that alone, since some servers repeat theirs.
"""

import hashlib
import importlib
from collections.abc import Awaitable, Callable
from typing import Any

from planstream.compiler.text import jsonable
from planstream.runs.approval import ApprovalRequest, Verdict
from planstream.workers.frameworks import HOST_CONTEXT

RunPlan = Callable[[str, object, str | None], Awaitable[str]]  # takes the plan, the deps and the run's id


def function_for(host: str | None, run: RunPlan) -> Callable[..., Awaitable[str]]:
    if host not in _HOSTS:
        raise ValueError(f'host must be "pydantic-ai", "langgraph" or None, not {host!r:.60}')
    return _HOSTS[host](run)


async def ask_by_interrupt(request: ApprovalRequest) -> Verdict:
    """The graph stops with the request, and `Command(resume=...)` gives the verdict."""
    if shares_its_node():
        return "nobody can be asked while other tool calls run. Send this step again, in your only tool call."
    asked = {"tool": request.tool, "args": jsonable(request.args), "reason": request.reason}
    verdict: Verdict = importlib.import_module("langgraph.types").interrupt(asked)
    return verdict


def shares_its_node() -> bool:
    """Whether LangGraph runs this tool call in one task with others, as a plain `ToolNode` does.

    It runs them all again when one is resumed, and gives that one's answer to whichever asks first.
    """
    runtime = HOST_CONTEXT.get()
    if "__pregel_push" in runtime.config.get("metadata", {}).get("langgraph_path", ()):  # sent on its own
        return False
    state = runtime.state
    fields = (
        [state] if isinstance(state, list) else (state if isinstance(state, dict) else vars(state)).values()
    )
    for message in (item for field in fields if isinstance(field, list) for item in reversed(field)):
        calls = getattr(message, "tool_calls", None) or ()
        if any(call["id"] == runtime.tool_call_id for call in calls):
            return len(calls) > 1
    return False


def _for_any(run: RunPlan) -> Callable[..., Awaitable[str]]:
    async def run_plan(plan: str) -> str:
        return await run(plan, None, None)

    return run_plan


def _for_pydantic_ai(run: RunPlan) -> Callable[..., Awaitable[str]]:
    from pydantic_ai import ModelResponse, RunContext

    async def run_plan(ctx: RunContext[Any], plan: str) -> str:
        asked_at = [message.timestamp for message in ctx.messages if isinstance(message, ModelResponse)][-1:]
        return await _within(ctx, run(plan, ctx.deps, _run_id(asked_at, ctx.tool_call_id, plan)))

    return run_plan


def _for_langgraph(run: RunPlan) -> Callable[..., Awaitable[str]]:
    from langgraph.prebuilt import ToolRuntime

    async def run_plan(plan: str, runtime: ToolRuntime[Any, Any]) -> str:
        task = [runtime.config["configurable"].get(key) for key in ("thread_id", "checkpoint_ns")]
        return await _within(runtime, run(plan, runtime.context, _run_id(task, runtime.tool_call_id, plan)))

    return run_plan


_HOSTS = {None: _for_any, "pydantic-ai": _for_pydantic_ai, "langgraph": _for_langgraph}


async def _within(context: object, running: Awaitable[str]) -> str:
    token = HOST_CONTEXT.set(context)
    try:
        return await running
    finally:
        HOST_CONTEXT.reset(token)


def _run_id(*parts: object) -> str:
    return f"plan-{hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]}"
