"""The header of a stored run, which says what the run is so that its id cannot be used for another."""

from planstream.scheduler.errors import JournalError
from planstream.scheduler.stores.tables import Entry

FORMAT = 3  # A header with none is of format 1.

_MUST_MATCH = ("chat", "task", "content", "plan", "history", "dialect", "strategy")


def check_same_run(run_id: str, before: Entry, now: Entry) -> None:
    inputs = "inputs_identity" if "format" in before else "inputs_digest"
    for key in (*_MUST_MATCH, inputs):
        if before.get(key) != now.get(key):
            what = {inputs: "other inputs", "content": "other images or documents"}.get(key, f"another {key}")
            raise JournalError(
                f"run {run_id!r} was started with {what}. Give the same to go on with it, and keep each "
                "run_id for one piece of work."
            )
    if before.get("own_tools") and not now.get("own_tools"):
        raise JournalError(
            f"run {run_id!r} was given `tools` of its own, and must not go on with all of its agent's. "
            "Give the same `tools` again."
        )
