"""Prints a suite's table for each half, with the statistics of `planstream compare`."""

from dataclasses import replace

from planstream.comparing.comparison import Comparison
from planstream.comparing.folder import Folder
from planstream.comparing.summary import summarise
from planstream.comparing.table import as_markdown, legend, rows_of

_TIMED = ("Seconds", "Times as fast", "Tasks over 10% slower")


def show(suite, cases, systems, played):
    halves = {
        half: {case.name for case in cases if case.number % 2 == remainder}
        for remainder, half in enumerate(("even", "odd"))
    }
    if all(halves.values()):
        halves["all"] = {case.name for case in cases}
    for half, names in halves.items():
        if rows := _rows(names, systems, played):
            print(f"\n{suite}, {half} tasks. {legend(systems[0])}\n\n{as_markdown(rows)}")


def save(path, cases, systems, done):
    """Write the page and the JSON of `planstream compare`, with every trace."""
    folder = Folder(path)
    tries = [replace(one, traces=folder.save_traces(f"{one.task}-{one.system}", runs)) for one, runs in done]
    Comparison(systems, {case.name: case.messages for case in cases}, tries).save(path)


def _rows(names, systems, played):
    """Only the times depend on the pace, so the other rows are those of the first."""
    rows, timed = [], []
    for first_token, done in played.items():
        summaries = summarise([one for one, _ in done if one.task in names], systems)
        if not summaries:
            return []
        all_rows = rows_of(summaries)
        rows = rows or [row for row in all_rows if row[0] not in _TIMED]
        timed += [[f"{label}, at {first_token:g} s", *cells] for label, *cells in all_rows if label in _TIMED]
    return rows + timed
