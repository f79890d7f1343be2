"""Tells from the reason that a provider gives whether a reply is whole.

A plan's writes start when its reply ends, so half a reply must never pass for all of it. A reason counts as
whole only if it is listed here. Servers that share a protocol still spell these in each other's words.
"""

import re

from planstream.models.protocol import BrokenStream, SafetyStop, Unavailable
from planstream.scheduler.errors import ModelError

_WHOLE = {
    "stop", "tool_calls", "tool_call", "function_call", "end_turn", "stop_sequence", "tool_use", "completed",
    "complete", "eos", "eos_token",
}  # fmt: skip
_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"}
_REFUSED = {"content_filter", "content_filtered", "refusal", "safety", "sensitive", "guardrail_intervened"}
_SAFETY_STOP = re.compile(r"\b(?:misalignment_policy_violation|bio_policy|cyber_policy)\b")
_LASTING = re.compile(r"invalid_|image_|insufficient_quota|data_residency|content_(?:filter|policy)")
OVERFULL = re.compile(
    r"context[ _]?(?:length|size|window|limit)|(?:prompt|input|messages?) (?:is |are )?too long"
    r"|token count.{0,40}exceeds|(?:answered|status_code:) 413|maximum prompt length|model token limit"
    r"|exceeds max(?:imum)? length|range of input length",
    re.IGNORECASE,
)
"""Providers share no code for a request that is too long, so it is told by the words that they use."""


def error_kind(code: str, status: int, *, begun: bool) -> type[ModelError]:
    """What to raise for a provider's error. One in the stream has the status 200."""
    if _SAFETY_STOP.search(code):
        return SafetyStop
    if status in (408, 409, 429) or status >= 500:
        return ModelError if "insufficient_quota" in code else BrokenStream if begun else Unavailable
    return BrokenStream if begun and not _LASTING.search(code) else ModelError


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
