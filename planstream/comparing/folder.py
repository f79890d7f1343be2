"""The folder of a comparison, which keeps each finished try, so that an interrupted comparison can go on."""

import dataclasses
import json
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from planstream.comparing.comparison import PAGE
from planstream.comparing.tries import Try
from planstream.runs.result import Result
from planstream.traces.json_lines import append_line, read_lines


class _Line(BaseModel):
    """One line of tries.jsonl. Its key is a digest of the case, the system and the repeat."""

    version: Literal[1]
    key: str
    measured: Try


class Folder:
    """The tries and the traces of one comparison."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._tries = path / "tries.jsonl"
        (path / "traces").mkdir(parents=True, exist_ok=True)

    def earlier_tries(self) -> dict[str, Try]:
        tries = {}
        for number, data in read_lines(self._tries):
            try:
                line = _Line.model_validate(data)
            except ValidationError:
                raise ValueError(
                    f"{self._tries}, line {number}, is not a try of version 1. Delete that line, or name "
                    "another folder."
                ) from None
            tries[line.key] = line.measured
        return tries

    def keep(self, key: str, measured: Try) -> None:
        line = {"version": 1, "key": key, "measured": dataclasses.asdict(measured)}
        append_line(self._tries, json.dumps(line) + "\n")

    def save_traces(self, stem: str, measured: Try, results: Sequence[Result[Any]]) -> tuple[str, ...]:
        """Each page names its system, and links back to the comparison. Returns their paths from here."""
        system = escape(measured.system)
        link = f'<a style="color: inherit" href="../{PAGE}">All tries</a>'
        heading = f"<p>{link} &middot; <b>{system}</b>, try {measured.repeat}</p>"
        paths = tuple(f"traces/{stem}-{number}.html" for number in range(1, len(results) + 1))
        for path, result in zip(paths, results, strict=True):
            result.save(file := self._path / path)
            page = file.read_text("utf-8").replace("<title>", f"<title>{system}: ", 1)
            file.write_text(page.replace("<header>", f"<header>{heading}", 1), "utf-8", "backslashreplace")
        return paths
