"""The `Comparison` class, which `compare` returns."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from planstream.comparing.page import page_of
from planstream.comparing.summary import summarise
from planstream.comparing.table import as_markdown, legend, rows_of
from planstream.comparing.tries import Try

VERSION = 1
PAGE = "comparison.html"


class Comparison:
    """How several systems did on the same tasks. `print` it for a table.

    Attributes:
        baseline: The name of the system that the others are set against.
        summaries: Each system's figures, by its name.
        tries: What each system did with each task.
    """

    def __init__(
        self, systems: Sequence[str], tasks: Mapping[str, Sequence[str]], tries: Sequence[Try]
    ) -> None:
        self.baseline = systems[0]
        self.tries = list(tries)
        self.summaries = {summary.system: summary for summary in summarise(tries, systems)}
        self._tasks = tasks

    def __repr__(self) -> str:
        return f"{as_markdown(rows_of(list(self.summaries.values())))}\n\n{legend(self.baseline)}"

    def to_json(self) -> str:
        """The summaries and every try, with a version."""
        data = {
            "version": VERSION,
            "baseline": self.baseline,
            "summaries": {name: dataclasses.asdict(summary) for name, summary in self.summaries.items()},
            "tries": list(map(dataclasses.asdict, self.tries)),
        }
        return json.dumps(data, indent=1) + "\n"

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write comparison.json and comparison.html, whose links are to the traces in that same folder."""
        path = Path(folder)
        path.mkdir(parents=True, exist_ok=True)
        (path / "comparison.json").write_text(self.to_json(), "utf-8")
        page = page_of(list(self.summaries.values()), self._tasks, self.tries)
        (path / PAGE).write_text(page, "utf-8", "backslashreplace")
