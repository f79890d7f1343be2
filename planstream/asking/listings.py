"""Keeps a chat with many tools from listing the same ones in every message.

Each task's message is stored with its whole list, and with a shorter text without the tools of earlier
lists. Which is sent is decided with the request, so a tool is listed again once its earlier list has gone.
"""

import hashlib
from collections.abc import Sequence

from planstream.asking.notes import Listing, note_of
from planstream.compiler.prompts.language import describe_tools
from planstream.models.attachments import with_text
from planstream.models.protocol import Message
from planstream.workers.tool import AnyTool

EARLIER_TOOLS = "Those of earlier messages."


def listing_of(asked: str, tools: Sequence[AnyTool], history: Sequence[Message]) -> Listing:
    """For a task that is `asked` with these tools. A tool whose description has changed counts as new."""
    listed: set[str] = set()
    for message in history:
        as_listed(message, listed)
    known = {
        hashlib.blake2b(describe_tools([t]).encode(errors="replace"), digest_size=6).hexdigest(): t
        for t in tools
    }
    new = {key: tool for key, tool in known.items() if key not in listed}
    if describe_tools(tools) not in asked:
        return Listing(new=[], old=[])
    listing = Listing(new=list(new), old=[key for key in known if key in listed])
    if listing["old"]:
        fewer = f"{EARLIER_TOOLS} Also:\n{describe_tools(new.values())}" if new else EARLIER_TOOLS
        listing["short"] = asked.replace(describe_tools(tools), fewer, 1)
    return listing


def as_listed(message: Message, listed: set[str]) -> Message:
    """The message as it is sent after those that have `listed` some tools, to which it adds its own."""
    note = note_of(message)
    if not ((listing := note.get("listing")) and (text := note.get("sent"))):
        return message
    if listed.issuperset(listing["old"]):
        text = listing.get("short", text)
    listed.update(listing["new"], listing["old"])
    return with_text(message, text)
