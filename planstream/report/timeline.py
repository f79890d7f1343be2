"""Draws a finished run's trace as rows of text."""

from planstream.compiler.text import as_text
from planstream.report.terminal import call_text, shorten
from planstream.traces.trace import Trace

WIDTH, LABEL_WIDTH, BAR_WIDTH = 80, 30, 24
MAX_ROWS = 40


def timeline(trace: Trace) -> str:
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
    rows += [""] if rows else []
    rows += [_row(name, node, total, name in critical) for name, node in nodes if name in shown]
    if len(nodes) > len(shown):
        rows.append(f"  and {len(nodes) - len(shown):,} more calls")
    return "\n".join([*rows, "", "= model   # tool   * critical path", summary(trace)])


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
