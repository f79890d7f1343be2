"""Keeps what hooks made of a nested agent's or a recipe's call.

Such a call has no outcome in the journal: on a resume it runs again, and its own calls replay. A hook may
have changed its arguments or its result, and is not to see it twice, so these are kept beside it.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from planstream.compiler.runtime.journal import RunJournal
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.resume import outcomes
from planstream.resume.encoding import Unstorable
from planstream.scheduler.errors import Stop


async def run_nested(
    journal: RunJournal, key: str, call: ToolCall, hooked: Callable[[], Awaitable[Any]]
) -> Any:
    """Replay the call from what is kept under `key`, or else await `hooked` and keep what comes of it."""
    if entry := journal.recall(key):
        with suppress(Unstorable):
            value = outcomes.value_in(call, entry)
            outcomes.rewrite_again(call, entry)
            if entry["attempts"]:
                with suppress(Exception):  # which the hooks saw the first time
                    await call.run_by(call.callee.policy.run)
            if "error" in entry:
                raise outcomes.error_in(call, entry)
            return value
    try:
        value = await hooked()
    except Exception as error:
        # A failure from inside it is left to the calls there, which a resume may try again.
        has_failed_inside = any(made.error for inner in call.inner for made in inner.calls)
        if not (has_failed_inside or call.budget.exceeded or isinstance(error, Stop)):
            journal.decide(key, outcomes.outcome_entry(call, None, error))
        raise
    journal.decide(key, outcomes.outcome_entry(call, value, None))
    return value
