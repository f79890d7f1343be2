"""Saves the files that a run's tools have returned."""

import itertools
import sys
from pathlib import Path
from typing import Any

from planstream.runs.result import Result
from planstream.workers.files import File

FOLDER = Path("planstream-files")


def save_files(result: Result[Any]) -> list[str]:
    """Say where each one is. Returns those paths."""
    paths = []
    for file in result.files:
        try:
            paths.append(str(_saved(file)))
            print(f"Saved {paths[-1]}", file=sys.stderr)
        except OSError as error:  # the answer matters more
            print(f"planstream: cannot save {FOLDER / file.name}: {error.strerror}", file=sys.stderr)
    return paths


def _saved(file: File) -> Path:
    """It overwrites nothing, and makes no second copy."""
    FOLDER.mkdir(exist_ok=True)
    path = first = FOLDER / file.name
    for number in itertools.count(2):
        try:
            with path.open("xb") as new:
                new.write(file.data)
            break
        except FileExistsError:
            if path.is_file() and path.read_bytes() == file.data:
                break
        path = first.with_stem(f"{first.stem}-{number}")
    return path
