"""Says when two calls are the same: by their arguments, or by their words."""

from __future__ import annotations

from collections.abc import Hashable

from planstream.compiler.runtime.nodes import value_of
from planstream.compiler.runtime.tool_call import ToolCall


def identity_of(call: ToolCall) -> Hashable:
    """A key that two calls share only if their tool could not tell them apart."""
    if call.identity is None:
        checked = call.checked_arguments() if call.checked is None else call.checked
        identities = call.workspace.arguments.identities
        call.identity = call.tool, identities.of_call(call.callee.contract, checked, "exact")
    return call.identity


def keys_of(call: ToolCall) -> tuple[Hashable, Hashable]:
    """Equal calls share one of these. The second is as the plan gave it, since a default may be random."""
    identities = call.workspace.arguments.identities
    as_given = identities.of_call(call.callee.contract, call.as_written, "equal")
    return identity_of(call), (call.tool, as_given, "as given")


def digests_of(call: ToolCall) -> list[str]:
    """As `keys_of`, for a call that is compared with one of another process."""
    checked = call.checked_arguments() if call.checked is None else call.checked
    digest = call.workspace.arguments.identities.digest
    forms = call.as_written, call.args, {**call.callee.contract.defaults, **checked}
    return list(dict.fromkeys(digest([call.tool, arguments]) for arguments in forms))


def words_of(call: ToolCall) -> str:
    """A digest of a write's text, with the current items of the loops round it. Empty unless it is Python."""
    digest = call.workspace.arguments.identities.digest
    return call.site.text and digest([call.site.text, *map(value_of, call.items)])


def variable_of(call: ToolCall) -> str:
    """The variable that it gives, unless a loop or a function gives that one many values."""
    return "" if call.items or call.lap else call.site.variable


def is_same_tool(first: ToolCall, second: ToolCall) -> bool:
    """Two agents may each have a tool of the same name."""
    one, other = first.callee, second.callee
    return one.name == other.name and (one.policy is other.policy or one.function == other.function)


def is_equal(first: ToolCall, second: ToolCall) -> bool:
    return is_same_tool(first, second) and not set(keys_of(first)).isdisjoint(keys_of(second))
