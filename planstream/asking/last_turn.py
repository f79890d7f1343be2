"""Tells a conversation's model that a limit is near, so that its run ends in an answer and not in an error.

The notice goes with one request and is not kept, since a chat's next message has limits of its own. What a
request will take is estimated from the one before.
"""

from collections.abc import Sequence

from planstream.asking.compaction import compacted, size_of
from planstream.asking.metering import CHARACTERS_PER_TOKEN
from planstream.asking.model_call import ModelCall
from planstream.asking.notes import noted
from planstream.compiler.runtime.workspace import Workspace
from planstream.models.profile import profile_of
from planstream.models.protocol import Message, Model, user_message

LAST_TURN = "This is your last reply, since the run is at its limit. Call no tool. Answer with what you have."
FEW_CALLS = 10
REQUESTS_NEEDED = 2.5  # to go on: this one, and a longer one to answer
SHORTEST_ANSWER = 200  # tokens
LEAST_ROOM = 1000  # characters


def notice_of_limits(workspace: Workspace, messages: Sequence[Message], model: Model) -> Message | None:
    """For a request of these messages. If they would pass a limit, its note has them shortened to fit."""
    budget = workspace.budget
    last = next((c.usage for c in reversed(workspace.calls) if isinstance(c, ModelCall) and c.usage), None)
    if last is None:
        return None
    notice, left = user_message(LAST_TURN), budget.tokens_left(last)
    if left is not None:
        kept = compacted(messages, workspace.context or profile_of(model).context)
        replied = max((i for i, message in enumerate(kept, 1) if message["role"] == "assistant"), default=0)
        added = size_of([*kept[replied:], notice]) // CHARACTERS_PER_TOKEN
        needed = last.input_tokens + last.output_tokens + added + max(last.output_tokens, SHORTEST_ANSWER)
        if left < needed:
            fitting = size_of(kept) - (needed - left) * CHARACTERS_PER_TOKEN
            return noted(notice, room=max(fitting, LEAST_ROOM))
        if left < needed * REQUESTS_NEEDED:
            return notice
    calls = budget.tool_calls_left
    if budget.model_calls_left <= 1 or budget.has_last_turn or calls <= 0 < budget.usage.tool_calls:
        return notice
    if 0 < calls <= min(FEW_CALLS, budget.usage.tool_calls):
        return user_message(f"Tool calls that the run's limit still allows: {calls}.")
    return None
