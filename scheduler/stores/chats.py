"""What a store must know of a chat, to list it and to delete it whole: which runs are its messages.

`planstream/chats/state.py` has the rest of the format.
"""

from planstream.scheduler.errors import JournalError
from planstream.scheduler.stores.tables import CHAT_PREFIX, Tables


def chat_of(tables: Tables, run_id: str) -> str | None:
    """The name of the chat of which this run is a message."""
    return next((header["chat"][0] for header in tables.entries(run_id)[:1] if header.get("chat")), None)


def waiting_chat(tables: Tables, run_id: str) -> str | None:
    """The chat whose unfinished message this is. Only the run knows which writes that has started."""
    name = chat_of(tables, run_id)
    entries = tables.entries(CHAT_PREFIX + name, whole=False) if name else []
    last = [entry for entry in entries if entry["type"] != "chat"][-1:]
    opened = [entry["state"]["open"] if entry["type"] == "snapshot" else entry for entry in last]
    return name if any(entry and entry.get("run_id") == run_id for entry in opened) else None


def delete_chat(tables: Tables, name: str) -> list[str]:
    """Delete a chat and its messages' runs, and give their ids.

    All go in one commit, so that a crash leaves neither a run that no chat names, nor a chat that has lost
    the record of its writes.
    """
    chat = CHAT_PREFIX + name
    seen = tables.updated(chat)
    named = dict.fromkeys(entry["run_id"] for entry in tables.entries(chat) if entry["type"] == "open")
    runs = [run_id for run_id in named if chat_of(tables, run_id) == name]
    if not tables.delete(chat, *runs, updated=seen):
        raise JournalError(f"chat {name!r} is going on. Wait for its message to end, or cancel that.")
    return [chat, *runs]
