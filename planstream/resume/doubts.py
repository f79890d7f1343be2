"""Writes that an earlier run started and did not finish. A chat carries them to its next message."""

from typing_extensions import TypedDict

from planstream.compiler.runtime.tool_call import ToolCall


class Doubt(TypedDict):
    """One such write.

    Attributes:
        key: Its idempotency key, which also names the doubt.
        digests: Of its tool and arguments. An equal write has one of them too.
    """

    key: str
    digests: list[str]


def digests_of(call: ToolCall) -> list[str]:
    """As the plan gave the arguments and as the tool gets them, since either may differ in an equal call."""
    checked = call.checked_arguments() if call.checked is None else call.checked
    digest = call.workspace.arguments.identities.digest
    forms = call.as_written, call.args, {**call.callee.contract.defaults, **checked}
    return list(dict.fromkeys(digest([call.tool, arguments]) for arguments in forms))
