"""The rows of a race as tables and as a plot."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks.latency.systems import NATIVE_LOOPS, OURS, PEERS, REUSED, SERIAL, STORED
from benchmarks.measure import table

MEANS = ("seconds", "model_calls", "input_tokens", "output_tokens", "floor", "right", "failed")
RIVALS = {"Best peer": PEERS, "Best native loop": NATIVE_LOOPS, SERIAL: (SERIAL,)}  # the hardest first
COMPARISONS = [*((peer, OURS) for peer in RIVALS), ("Best peer", REUSED), ("Best native loop", REUSED)]

Summary = dict[str, dict[str, dict[str, float]]]  # by workload, then system


def summarise(rows: Sequence[dict]) -> Summary:
    summary: Summary = {}
    for workload, system in dict.fromkeys((row["workload"], row["system"]) for row in rows):
        own = [row for row in rows if (row["workload"], row["system"]) == (workload, system)]
        seconds = sorted(row["seconds"] for row in own)
        cuts = statistics.quantiles(seconds * (2 if len(own) == 1 else 1), n=20, method="inclusive")
        means = {key: statistics.mean(row[key] for row in own) for key in MEANS if key in own[0]}
        summary.setdefault(workload, {})[system] = {"p50": cuts[9], "p95": cuts[18], **means}
    return summary


def _grid(title: str, summary: Summary, cell) -> None:
    systems = [system for system in max(summary.values(), key=len) if system != STORED]  # `ratios` has that
    rows = [[name, *(cell(row[s]) if s in row else "" for s in systems)] for name, row in summary.items()]
    table(title, ["Workload", *systems], rows)


def details(summary: Summary) -> None:
    _grid("Seconds: p50 / p95", summary, lambda f: f"{f['p50']:.2f} / {f['p95']:.2f}")
    cost = "{model_calls:.1f}: {input_tokens:,.0f} + {output_tokens:,.0f}"
    _grid("Mean model calls: input + output tokens", summary, cost.format_map)
    if any("right" in figures for row in summary.values() for figures in row.values()):
        _grid("Right, and ended in an error", summary, lambda f: f"{f['right']:.0%}, {f['failed']:.0%}")


def _against(row: dict, others: Sequence[str], ours: str = OURS) -> float:
    """How many times as long the fastest of them takes, by the mean over the same tasks."""
    return min(row[other]["seconds"] for other in others) / row[ours]["seconds"]


def _input_share(summary: Summary, leave_out: str = "") -> float:
    rows = [row for name, row in summary.items() if name != leave_out]
    return sum(row[OURS]["input_tokens"] for row in rows) / sum(
        min(row[s]["input_tokens"] for s in NATIVE_LOOPS) for row in rows
    )


def _mean_against(summary: Summary, others: Sequence[str], ours: str = OURS) -> str:
    ratios = [_against(row, others, ours) for row in summary.values() if ours in row]
    return f"{statistics.geometric_mean(ratios):.2f}x" if ratios else ""


def headline(summary: Summary) -> None:
    """The README's table. It counts the workloads of each row, since a plan is reused in only some."""
    rows = []
    for peer, ours in COMPARISONS:
        others = RIVALS[peer]
        if each := [_against(row, others, ours) for row in summary.values() if ours in row]:
            work = (
                f"All {len(each)} workloads" if ours == OURS else f"The {len(each)} that recur, plan reused"
            )
            rows.append(
                [peer, work, _mean_against(summary, others, ours), f"{min(each):.2f}x to {max(each):.2f}x"]
            )
    table("Geometric means, and the range over the workloads", ["Peer", "Work", "Ratio", "Range"], rows)


def ratios(summary: Summary) -> None:
    columns = {
        peer if ours == OURS else f"{peer}, to a reused plan": (RIVALS[peer], ours)
        for peer, ours in COMPARISONS
    }
    rows = [
        [
            name,
            *(
                f"{_against(row, others, ours):.2f}x" if ours in row else ""
                for others, ours in columns.values()
            ),
            f"{row[OURS]['floor']:.2f} s, {row[OURS]['seconds'] / row[OURS]['floor'] - 1:+.1%}",
            f"{row[STORED]['seconds'] / row[OURS]['seconds'] - 1:+.1%}",
        ]
        for name, row in summary.items()
    ]
    rows.append(["Geometric mean", *(_mean_against(summary, *column) for column in columns.values()), "", ""])
    header = ["Workload", *columns, "Floor, and above it", "Journal adds"]
    table("How many times as long as `compiler` each takes", header, rows)
    print(f"\nInput tokens, summed, as a share of the best native loop's: {_input_share(summary):.2f}")
    if len(summary) > 1:
        print(f"Without the large results: {_input_share(summary, 'Large results'):.2f}")


def sweep(summaries: dict[str, Summary]) -> None:
    rows = []
    for pace, summary in summaries.items():
        worst = min(summary, key=lambda name: _against(summary[name], PEERS))
        above = max(row[OURS]["seconds"] / row[OURS]["floor"] for row in summary.values())
        means = [_mean_against(summary, others) for others in RIVALS.values()]
        rows.append([pace, *means, f"{_against(summary[worst], PEERS):.2f}x, {worst}", f"{above - 1:+.1%}"])
    header = ["Pace", *RIVALS, "Worst against the best peer", "Most above the floor"]
    table("Geometric means over the workloads, at other paces", header, rows)


def against_the_paper(summary: Summary) -> None:
    published = {
        "HotpotQA": (7.12, 3.95),
        "Movie Recommendation": (20.47, 5.47),
        "ParallelQA": (35.90, 16.69),
    }
    rows = []
    for name, row in summary.items():
        ours, (react, compiler) = (
            [f"{row[system]['seconds']:.2f} s" for system in (SERIAL, OURS)],
            published[name],
        )
        theirs = [f"{react:.2f} s, {compiler:.2f} s", f"{react / compiler:.2f}x"]
        rows.append([name, *ours, f"{_against(row, [SERIAL]):.2f}x", *theirs])
    header = ["Workload", "Serial ReAct", "compiler", "Ratio", "The paper's ReAct and compiler", "Its ratio"]
    table("At the pace of the LLMCompiler paper", header, rows)


def plot(summary: Summary, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    colours = {REUSED: "#8fc1f2", OURS: "#0b74de", "Code mode": "#d9822b", "Parallel calls": "#5c6570"}
    colours |= {"pydantic-ai": "#858e99", "LangGraph": "#aab1ba", SERIAL: "#d0d4da"}
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    axes, width = figure.subplots(), 0.86 / len(colours)
    for place, (system, colour) in enumerate(colours.items()):
        bars = [
            (i + (place - 3) * width, row[system]) for i, row in enumerate(summary.values()) if system in row
        ]
        whiskers = [[0] * len(bars), [f["p95"] - f["p50"] for _, f in bars]]
        style = {"color": colour, "label": system, "error_kw": {"linewidth": 0.7}}
        axes.bar([x for x, _ in bars], [f["p50"] for _, f in bars], width, yerr=whiskers, **style)
    axes.set_xticks(range(len(summary)), [name.replace(" ", "\n") for name in summary], fontsize=9)
    axes.set_ylabel("Seconds to the answer: p50, and p95")
    axes.set_title(title, fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(colours), frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)
