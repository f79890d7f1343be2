"""Turns a call's outcome into a journal entry, and an entry back into an outcome."""

import dataclasses
import warnings
from contextlib import suppress
from types import GenericAlias
from typing import Any

from planstream.asking.model_call import ModelCall
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.models.protocol import Finish, Source, ToolUse
from planstream.resume.encoding import Unstorable, decode, decode_error, encode, encode_error
from planstream.resume.header import FORMAT
from planstream.runs.approval import arguments_of
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import ContractError, LimitExceeded
from planstream.scheduler.limits import Usage
from planstream.scheduler.node import Call
from planstream.scheduler.stores.tables import Entry
from planstream.workers.backends.remote import Remote

_UNPRICED: Entry = {"cost": None}  # what an entry from before prices stands for


class UnstorableWarning(RuntimeWarning):
    """The warning that a tool's result cannot be kept in the journal."""


def outcome_entry(call: Call, value: Any, error: BaseException | None) -> Entry:
    entry = spent_entry(call) | rewritten_entry(call)
    if error:
        entry["error"] = encode_error(error)
        entry["harmless"] = not isinstance(call, ToolCall) or call.callee.effect == "read"
        if isinstance(call, ToolCall) and call.is_retry:
            entry["tried_before"] = True
        if isinstance(call, ToolCall) and call.started is None and not call.is_retry:
            entry["uncalled"] = True
        if isinstance(error, LimitExceeded) and (level := call.budget.level_of(error)) is not None:
            entry["limit"] = [level, error.limit]
    elif not isinstance(call, ModelCall):
        try:
            entry["value"] = encode(value)
        except Unstorable as what:
            entry["unstorable"] = str(what)
            if isinstance(call, ToolCall) and not isinstance(value, Remote):
                _warn(
                    f"the journal cannot keep the result of {call.tool}(), which holds {what}. Return data."
                )
    return entry


def spent_entry(call: Call) -> Entry:
    entry: Entry = {"attempts": call.attempts}
    if call.usage:
        entry["usage"] = dataclasses.asdict(call.usage)
        entry["model"] = call.model_name
    if call.cited is not None:
        entry["cited"] = [dataclasses.asdict(source) for source in call.cited]
    if isinstance(call, ModelCall):
        entry["format"] = FORMAT
        if call.question:
            entry["question"] = call.question
        entry["said"] = [
            chunk
            if isinstance(chunk, str)
            else [chunk.name, chunk.arguments, chunk.id, _data(chunk.kept), _data(chunk.kept_so_far)]
            for chunk in call.said
        ]
        if call.finish:
            entry["finish"] = {"cut_off": call.finish.cut_off, "kept": _data(call.finish.kept)}
    return entry


def rewritten_entry(call: Call) -> Entry:
    """The arguments that a hook or a person gave the call, since a replay asks neither."""
    if isinstance(call, ToolCall) and call.as_written is not call.args:
        with suppress(Unstorable):
            return {"final": encode(call.args)} | ({"edited": True} if call.is_changed_by("person") else {})
    return {}


def rewrite_again(call: Call, entry: Entry) -> None:
    if isinstance(call, ToolCall) and "final" in entry:
        with suppress(Unstorable, ContractError):  # its tool has changed since
            call.rewrite(decode_arguments(call, entry["final"]), "person" if "edited" in entry else "hook")


def decode_arguments(call: ToolCall, data: Any) -> dict[str, Any]:
    kinds = tuple(map(type, arguments_of(call).values()))
    return dict(decode(data, GenericAlias(tuple, kinds)))


def _data(kept: dict[str, Any]) -> Any:
    try:
        return encode(kept)
    except Unstorable:
        return {}


def _warn(message: str) -> None:
    # Where warnings are errors, this one must still not fail a call that has had its effect.
    with suppress(UnstorableWarning):
        warnings.warn(message, UnstorableWarning, stacklevel=1)


def count_again(driver: Driver, call: Call, entry: Entry) -> None:
    """Count a replayed call's usage again.

    Usage and limits cover the whole run, however often it is resumed.
    """
    now, call.timing = driver.note_wait(call, None), None
    call.started = None if "uncalled" in entry else now
    call.attempts += entry["attempts"]
    call.replayed, call.reused = True, not entry["attempts"] and "uncalled" not in entry
    call.usage = Usage(**(_UNPRICED | entry["usage"])) if "usage" in entry else None
    call.model_name = entry.get("model")
    if "cited" in entry and isinstance(call, ModelCall | ToolCall):
        call.cited = [Source(**source) for source in entry["cited"]]
        call.workspace.trust.read_at_provider()
    call.budget.count(call.usage or Usage(tool_calls=entry["attempts"] * (call.kind == "tool")))


def replay(driver: Driver, call: Call, entry: Entry) -> None:
    """Give a call its recorded outcome. If this raises `Unstorable`, it has changed nothing."""
    value = value_in(call, entry)
    count_again(driver, call, entry)
    if isinstance(call, ModelCall):
        driver.complete(call, lambda: _reply(call, entry))
    elif "error" in entry:
        if isinstance(call, ToolCall):
            call.is_retry |= "tried_before" in entry
        call.work_failed(driver, error_in(call, entry))
    else:
        driver.unit.finish(call, value)


def value_in(call: Call, entry: Entry) -> Any:
    if "unstorable" in entry:
        raise Unstorable(entry["unstorable"])
    hint = getattr(call.callee.contract, "result_type", None) if isinstance(call, ToolCall) else None
    return decode(entry.get("value"), hint)


async def _reply(call: ModelCall, entry: Entry) -> str:
    if "error" in entry:  # whatever today's tools and checks would make of it
        call.refuse()
    for chunk in entry["said"]:
        if not isinstance(chunk, str):
            name, arguments, use_id, kept, so_far = chunk
            chunk = ToolUse(name, arguments, use_id, decode(kept), kept_so_far=decode(so_far))
        call.hear(chunk)
    if "error" in entry and "finish" not in entry:
        raise error_in(call, entry)
    finish = entry.get("finish", {})
    text = call.end(Finish(cut_off=finish.get("cut_off", False), kept=decode(finish.get("kept", {}))))
    if "error" in entry:
        raise error_in(call, entry)
    return text


def error_in(call: Call, entry: Entry) -> Exception:
    return (
        call.budget.at_level(entry["limit"][0]).exceed(entry["limit"][1])
        if "limit" in entry
        else decode_error(entry["error"])
    )
