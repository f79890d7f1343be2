"""Draws a finished run's trace as rows of text."""

from planstream.compiler.text import as_json, as_text
from planstream.report.terminal import call_text, shorten
from planstream.traces.trace import Trace

WIDTH, LABEL_WIDTH, BAR_WIDTH = 80, 30, 24
MAX_ROWS = 40


def timeline(trace: Trace) -> str:
    chat = [row for turn in trace.get("turns", ()) for row in (*_turn(turn), "")]
    if chat and not (trace["nodes"] or trace.get("task")):  # a chat, and no run of it
        return "\n".join(chat[:-1])
    critical, total = set(trace["critical_path"]), trace["seconds"]
    nodes = sorted(
        trace["nodes"].items(), key=lambda item: total if item[1]["started"] is None else item[1]["started"]
    )
    telling = sorted(nodes, key=lambda item: (item[1]["state"] != "failed", item[0] not in critical))
    shown = {name for name, _ in telling[:MAX_ROWS]}
    rows = [
        shorten(f"{key.capitalize()}: {as_text(trace[key])}", WIDTH)
        for key in ("task", "output", "error")
        if trace.get(key)
    ]
    rows += [shorten(f"Paused at: {request['node']}", WIDTH) for request in trace.get("pending") or ()]
    decided = ({"node": name, **each} for name, node in nodes for each in node.get("decisions", ()))
    rows += _story({**trace, "decisions": decided})
    rows += [""] if rows else []
    rows += [_row(name, node, total, name in critical) for name, node in nodes if name in shown]
    if len(nodes) > len(shown):
        rows.append(f"  and {len(nodes) - len(shown):,} more calls")
    return "\n".join([*chat, *rows, "", "= model   # tool   * critical path", summary(trace)])


def _turn(turn: Trace) -> list[str]:
    rows = []
    for message in turn["messages"]:
        if not message.get("work"):
            rows.append(shorten(f"{message['role'].capitalize()}: {message['text']}", WIDTH))
        elif message["role"] == "assistant":
            rows += [f"  | {shorten(line, WIDTH - 4)}" for line in message["text"].splitlines()]
    return rows + [f"  {row}" for row in _story(turn)]


def _story(part: Trace) -> list[str]:
    """The decisions, notes and silence of a run, or of one message of a chat."""
    rows = [f"{each.get('node')}: {_verdict(each)}" for each in part.get("decisions", ())]
    rows += [f"{note['kind'].capitalize()}: {note['text']}" for note in part.get("notes", ())]
    rows += [f"Silence: {part['silence']:.2f} s"] if part.get("silence") else []
    return [shorten(row, WIDTH - 2) for row in rows]


def _verdict(decision: Trace) -> str:
    before = decision.get("before", {})
    edits = (
        f"{k} from {as_json(before.get(k))} to {as_json(v)}" for k, v in decision.get("after", {}).items()
    )
    how = decision.get("reason") or ", ".join(edits)
    settled = {"doubt": "in doubt, ", "external": "external, "}.get(str(decision.get("asked")), "")
    return f"{settled}{decision['verdict']}{how and f': {how}'}"


def summary(trace: Trace) -> str:
    usage = {
        key: trace["usage"].get(key, 0)
        for key in ("model_calls", "tool_calls", "input_tokens", "output_tokens")
    }
    return (
        f"{trace['seconds']:.2f} s, against {trace['serial_seconds']:.2f} s in series. "
        "Model calls: {model_calls:,}. Tool calls: {tool_calls:,}.\n"
        "Tokens: {input_tokens:,} in, {output_tokens:,} out.".format(**usage)
    )


def _row(name: str, node: Trace, total: float, critical: bool) -> str:
    label = (
        f"{name} {call_text(node['tool'], node['args'])}" if node["kind"] == "tool" and node["tool"] else name
    )
    bar, notes = "", [] if node["state"] == "done" else [node["state"]]
    if (started := node["started"]) is not None:
        ended = node["ended"] or started
        first, last = (min(int(t / (total or 1) * BAR_WIDTH), BAR_WIDTH - 1) for t in (started, ended))
        bar = (" " * first).ljust(last + 1, "#" if node["kind"] == "tool" else "=")
        notes.insert(0, f"{started:.1f}-{ended:.1f}s")
    label = f"{'*' if critical else ' '} {shorten(label, LABEL_WIDTH):{LABEL_WIDTH}}"
    return f"{label} |{bar:{BAR_WIDTH}}| {' '.join(notes)}"
