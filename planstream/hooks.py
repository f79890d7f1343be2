"""What a hook is given. A hook needs none of these names, except to annotate itself."""

from planstream.asking.model_hooks import PendingRequest, Reply
from planstream.runs.tool_hooks import PendingCall

__all__ = ["PendingCall", "PendingRequest", "Reply"]
