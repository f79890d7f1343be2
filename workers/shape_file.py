"""The file of shapes, which `planstream shapes` writes, a person reviews, and `Agent(shapes=...)` reads.

It is JSON: `{"version": 1, "tools": {NAME: the JSON Schema of that tool's result}}`.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from planstream.workers.contracts.contract import Schema
from planstream.workers.contracts.results import LearnedResult
from planstream.workers.tool import AnyTool

VERSION = 1


def text_of_shapes(shapes: Mapping[str, Schema]) -> str:
    return json.dumps({"version": VERSION, "tools": dict(sorted(shapes.items()))}, indent=2) + "\n"


def read_shapes(path: str | os.PathLike[str]) -> dict[str, Schema]:
    """Raises `ValueError`, which names what is wrong with the file."""
    from planstream.workers.contracts.json_schema import SchemaContract

    try:
        data = json.loads(Path(path).read_bytes())
    except OSError as error:
        fix = "`planstream shapes --store runs.db` prints one."
        raise ValueError(f"cannot read the shapes in {path}: {error.strerror}. {fix}") from error
    except ValueError as error:
        raise ValueError(
            f"{path} is not JSON: {error}. Save it as UTF-8, with no comment or trailing comma."
        ) from None
    version, tools = (data.get("version"), data.get("tools")) if isinstance(data, dict) else (None, None)
    if not isinstance(version, int | float):
        raise ValueError(
            f'{path} is not a file of shapes: it must begin {{"version": {VERSION}, "tools": ...'
        )
    if version > VERSION:
        raise ValueError(f"{path} has format {version}, and this planstream reads {VERSION}. Upgrade it.")
    if not isinstance(tools, dict) or not all(isinstance(schema, dict) for schema in tools.values()):
        raise ValueError(f'{path} must have "tools", with a JSON Schema under the name of each tool')
    for name, schema in tools.items():
        try:
            SchemaContract(name, "", {}, schema)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    return tools


def with_shape(tool: AnyTool, shapes: Mapping[str, Schema]) -> AnyTool:
    """The tool with its learned shape, if it has one. What a tool declares always wins."""
    if not (shapes.get(tool.name) and tool.is_undeclared):
        return tool
    shaped = tool.with_options()
    shaped.contract = LearnedResult(
        tool.name,
        tool.own_contract,
        shapes[tool.name],
        in_blocks=tool.in_blocks,
        is_read=tool.effect == "read",
    )
    return shaped
