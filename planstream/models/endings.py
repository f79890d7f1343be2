"""Tells from the reason that a provider gives whether a reply is whole.

A plan's writes start when its reply ends, so half a reply must never pass for all of it. A reason counts as
whole only if it is listed here. Servers that share a protocol still spell these in each other's words.
"""

from planstream.models.protocol import BrokenStream
from planstream.scheduler.errors import ModelError

_WHOLE = {
    "stop", "tool_calls", "tool_call", "function_call", "end_turn", "stop_sequence", "tool_use", "completed",
    "complete", "eos", "eos_token",
}  # fmt: skip
_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"}
_REFUSED = {"content_filter", "content_filtered", "refusal", "safety", "sensitive", "guardrail_intervened"}


def worse(reason: str | None, later: str | None) -> str | None:
    """Of two reasons in one stream, the one that counts: a closing "stop" does not undo an "abort"."""
    return reason if reason and not (later and str(reason).lower() in _WHOLE) else later or None


def is_cut_off(subject: str, reason: str | None) -> bool:
    """Whether the reply reached a limit on its length. Raises if it is neither that nor whole."""
    if not reason:  # its last line may be half of a statement
        raise BrokenStream(f"{subject}: the stream ended before the reply did.")
    known = str(reason).lower()
    if known in _REFUSED:
        raise ModelError(f"{subject}: the model refused to reply.")
    if known not in _WHOLE | _CUT_OFF:
        raise BrokenStream(
            f"{subject}: the stream ended before the reply did, for the reason {reason!r:.60}."
        )
    return known in _CUT_OFF
