"""Lays out the summaries of a comparison as rows of text, with a column for each system."""

from collections.abc import Sequence

from planstream.comparing.summary import Estimate, Summary

_MEASURES = {
    "calls_in_series": ("Model calls in series", ".2f"),
    "model_calls": ("Model calls", ".2f"),
    "input_tokens": ("Input tokens", ",.0f"),
    "new_input_tokens": ("Input tokens not cached", ",.0f"),
    "output_tokens": ("Output tokens", ",.0f"),
    "cost": ("Cost in dollars", ".5f"),
    "silence": ("Seconds of silence", ".2f"),
    "seconds": ("Seconds", ".2f"),
}


def legend(baseline: str) -> str:
    return f"Means for a task. Differences and ratios are to {baseline}, with paired 95% intervals."


def rows_of(summaries: Sequence[Summary]) -> list[list[str]]:
    """The first row is the header. A row with nothing to say is left out."""
    rows = [
        ["", *(summary.system for summary in summaries)],
        [f"Right of {summaries[0].tasks}", *(f"{round(summary.right, 1):g}" for summary in summaries)],
        ["Difference in accuracy", *(estimate_text(summary.accuracy_gain, "+.0%") for summary in summaries)],
        ["Ended in an error", *(str(summary.errors) for summary in summaries)],
    ]
    for name, (label, style) in _MEASURES.items():
        rows.append([label, *(_mean(summary, name, style) for summary in summaries)])
    rows.append(["Times as fast", *(estimate_text(summary.speed, ".2f") for summary in summaries)])
    rows.append(["Tasks over 10% slower", "", *(str(len(summary.slower)) for summary in summaries[1:])])
    if any(summary.approvals for summary in summaries):
        asked = (f"{summary.approvals}, in {summary.approval_tasks} tasks" for summary in summaries)
        rows.append(["Approvals asked", *asked])
    return [row for row in rows if any(row[1:])]


def as_markdown(rows: Sequence[Sequence[str]]) -> str:
    """A table that reads as well in a terminal as in a document."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def _mean(summary: Summary, name: str, style: str) -> str:
    if name not in summary.means:
        return ""
    mean = format(summary.means[name], style)
    if name == "seconds" or name not in summary.ratios:  # the ratio of seconds has a row of its own
        return mean
    return f"{mean}, x{estimate_text(summary.ratios[name], '.2f')}"


def estimate_text(estimate: Estimate | None, style: str) -> str:
    if estimate is None:
        return ""
    if estimate.low is None or estimate.high is None:
        return format(estimate.value, style)
    return f"{estimate.value:{style}} ({estimate.low:{style}} to {estimate.high:{style}})"
