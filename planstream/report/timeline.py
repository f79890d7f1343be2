"""When each call of a run ran, as rows of text."""

from typing import Any

from planstream.report.terminal import call_text, shorten
from planstream.result import Result

LABEL_WIDTH = 32
BAR_WIDTH = 34
MAX_ROWS = 30


def timeline(result: Result[Any], first_words: dict[str, float] | None = None) -> str:
    """`first_words` says when each model call stopped reading its prompt and began to write."""
    spans = sorted(
        (
            (record.started, record.ended or record.started, record)
            for record in result.nodes.values()
            if record.started is not None
        ),
        key=lambda span: span[0],
    )
    total = max((ended for _, ended, _ in spans), default=0.0) or 1.0

    def column(time: float) -> int:
        return min(int(time / total * BAR_WIDTH), BAR_WIDTH - 1)

    rows = []
    for started, ended, record in spans[:MAX_ROWS]:
        writes_from = (first_words or {}).get(record.name, started)
        bar = " " * column(started) + "." * (column(writes_from) - column(started))
        bar = bar.ljust(column(ended) + 1, "#" if record.kind == "tool" else "=")
        label = record.name if record.kind == "model" else call_text(record.tool, record.args)
        state = "" if record.state == "done" else f" {record.state}"
        label = shorten(label, LABEL_WIDTH).ljust(LABEL_WIDTH)
        rows.append(f"{label} |{bar.ljust(BAR_WIDTH)}| {started:.1f}-{ended:.1f}s{state}")
    if len(spans) > MAX_ROWS:
        rows.append(f"and {len(spans) - MAX_ROWS:,} more calls")
    return "\n".join([*rows, ". model reading   = model writing   # tool running"])
