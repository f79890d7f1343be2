"""Writes that an earlier run started and did not finish. A chat carries them to its next message."""

from typing import NotRequired

from typing_extensions import TypedDict


class Doubt(TypedDict):
    """One such write.

    Attributes:
        key: Its idempotency key, which also names the doubt.
        digests: Of its tool and arguments. An equal write has one of them too.
        raised: Whether its tool ended with an error, and so is not still at work.
    """

    key: str
    digests: list[str]
    raised: NotRequired[bool]
