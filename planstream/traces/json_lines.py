"""Reads files of JSON lines, such as a recording or the tries of a comparison."""

import json
from pathlib import Path
from typing import Any


def read_lines(path: Path) -> list[tuple[int, Any]]:
    """Each value, with the number of its line. A file that does not exist has none."""
    if not path.exists():
        return []
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as that, or name another file.") from None
    values = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                values.append((number, json.loads(line)))
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"{path}, line {number}, is not JSON: {error}. Put one object on each line."
            ) from None
    return values


def append_line(path: Path, line: str) -> None:
    """Add a line in one write, also to a file whose last line an editor has left without its ending."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        file.write((b"" if file.read(1) in (b"", b"\n") else b"\n") + line.encode())
