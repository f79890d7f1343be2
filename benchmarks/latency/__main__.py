import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from benchmarks.latency import report
from benchmarks.latency.race import race
from benchmarks.latency.server import Pace
from benchmarks.latency.systems import OURS, PEERS, SERIAL, SYSTEMS
from benchmarks.latency.workloads import WORKLOADS, data_file

PACE = Pace(first_token=0.5, prefill=20_000, output=60)
SWEEP = [Pace(0.2, 50_000, 200), Pace(1.5, 20_000, 60), Pace(0.5, 5_000, 30)]
# The paper's planner takes 1.88 s for eight searches, and its joiner 1.62 s.
PAPER = Pace(first_token=1.4, prefill=20_000, output=150)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Seconds and tokens from question to answer, beside peers.")
    parser.add_argument("--model", help="a real one, as openai:NAME. Its answers are scored too.")
    parser.add_argument("--tasks", type=int, default=20, help="of each workload")
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="all by default")
    parser.add_argument("--no-sweep", action="store_true")
    parser.add_argument(
        "--out", type=Path, default=Path("benchmarks/results"), help="for the JSON and the plot"
    )
    arguments = parser.parse_args(argv)
    if arguments.model and not arguments.model.startswith("openai:"):
        parser.error(
            "every system speaks Chat Completions: give openai:NAME, and OPENAI_BASE_URL for other hosts"
        )
    workloads = []
    for name in arguments.workload or WORKLOADS:
        if (data := WORKLOADS[name].data) and not data_file(data).is_file():
            print(f"Skipping {name}: set PLANSTREAM_TEST_DATA to the folder that holds {data}")
        else:
            workloads.append(name)
    arguments.out.mkdir(parents=True, exist_ok=True)
    results = {}

    def run(
        systems: Sequence[str], workloads: Sequence[str], count: int, model: Pace | str
    ) -> report.Summary:
        rows = race(systems, workloads, count, model)
        rows.sort(
            key=lambda row: (workloads.index(row["workload"]), systems.index(row["system"]), row["task"])
        )
        summary = report.summarise(rows)
        results[str(model)] = {"scripted": isinstance(model, Pace), "summary": summary, "tasks": rows}
        (arguments.out / "latency.json").write_text(json.dumps(results, indent=1), "utf-8")
        return summary

    title = arguments.model or f"A scripted model: {PACE}"
    print(f"\n{title}")
    summary = run(
        list(SYSTEMS), workloads, arguments.tasks, (arguments.model or "").removeprefix("openai:") or PACE
    )
    report.details(summary)
    report.plot(summary, title, arguments.out / "latency.png")
    if arguments.model:
        return
    report.ratios(summary)
    report.headline(summary)
    if not arguments.no_sweep:
        report.sweep(
            {str(pace): run([OURS, *PEERS], workloads, min(arguments.tasks, 3), pace) for pace in SWEEP}
        )
        if papers := [name for name in workloads if WORKLOADS[name].data]:
            report.against_the_paper(run([OURS, SERIAL], papers, min(arguments.tasks, 12), PAPER))


if __name__ == "__main__":
    main()
