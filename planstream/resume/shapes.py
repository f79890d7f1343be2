"""Learns the shapes of undeclared results from the runs in a store.

A shape is committed and shown to models, so it must hold no data. Values are easy to leave out. Keys are not:
`{"lat": 1, "lon": 2}` is a record, and `{"alice": 1, "bob": 2}` is a table whose keys are people. A key is
kept only if it is written as a name, is never seen as a value, and something speaks for a record:

- its object's values are of different types, or
- the same keys came back for different arguments, or in different items of a list, or
- one of the keys is a usual name of a field, or a word of the tool's own name.
"""

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from planstream.resume.past import Past
from planstream.scheduler.stores.tables import Entry
from planstream.workers.contracts.contract import Schema
from planstream.workers.returned_errors import error_in

MAX_DEPTH = 12
MAX_FIELDS = 100

_NAME = re.compile(r"[$@_]*[A-Za-z]{2,}(?:[_-][A-Za-z]+)*\d?|[a-z]")
_USUAL = re.compile(
    r"(?:.*_)?(?:id|name|title|type|kind|status|state|ok|success|message|text|description|url|path|key|value"
    r"|date|time|count|total|amount|price|email|data|result|item|row|next|cursor)s?"
)
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_STAND_INS = {"int": 1, "datetime": " ", "time": " ", "image": " "}  # for what is stored as another type


class Sample(NamedTuple):
    """A result, or a part of one. Samples of one `source` answer the same question, so they prove little."""

    value: Any
    source: Hashable


class Learner:
    """Is given the journals of some runs, and then gives the shapes."""

    def __init__(self) -> None:
        self._samples: defaultdict[str, list[Sample]] = defaultdict(list)
        self._in_blocks: set[str] = set()
        self._untrusted: set[str] = set()
        self._texts: set[str] = set()  # each that was seen as a value

    def add_run(self, entries: Sequence[Entry]) -> None:
        traced = next((entry for entry in reversed(entries) if entry["type"] == "trace"), None)
        if traced is None:  # only the trace says which tool each call was of
            return
        nodes, tools = traced["trace"]["nodes"], traced.get("undeclared")
        marked = set(traced.get("marked", nodes))  # an older journal does not say, so any call may have been
        for (name, digest), trail in Past(entries, retry=False).trails.items():
            node, outcome = nodes.get(name), trail.outcome or {}
            if not node or node["kind"] != "tool" or "value" not in outcome:
                continue
            value, tool = _parsed(_data(outcome["value"])), node["tool"]
            self._texts.update(_texts_in([value, node["args"]]))
            if (tools is None or tool in tools) and error_in(value, of_read=True) is None:
                self._samples[tool].append(Sample(value, digest))
                self._untrusted.update([tool] if name in marked else ())
                self._in_blocks.update([tool] if tools and tools[tool]["in_blocks"] else ())

    def shapes(self) -> dict[str, Schema]:
        learned = {tool: self._shape(tool, self._as_meant(tool), 0) for tool in self._samples}
        return {tool: shape for tool, shape in learned.items() if shape and shape != {"type": "null"}}

    def _as_meant(self, tool: str) -> list[Sample]:
        """If an MCP tool has ever given a list, then it always has: of one item, or of none."""
        samples = self._samples[tool]
        if tool not in self._in_blocks or not any(type(value) is list for value, _ in samples):
            return samples
        return [Sample(v if type(v) is list else [] if v is None else [v], source) for v, source in samples]

    def _shape(self, tool: str, samples: Sequence[Sample], depth: int) -> Schema:
        by_type: defaultdict[str, list[Sample]] = defaultdict(list)
        for sample in samples if depth < MAX_DEPTH else ():
            by_type[_TYPES.get(type(sample.value), "null")].append(sample)
        if "number" in by_type:
            by_type.pop("integer", None)
        options = [
            {"type": kind, **self._inside(tool, kind, by_type[kind], depth + 1)} for kind in sorted(by_type)
        ]
        return {"anyOf": options} if len(options) > 1 else options[0] if options else {}

    def _inside(self, tool: str, kind: str, samples: Sequence[Sample], depth: int) -> Schema:
        if kind == "array":
            items = [Sample(item, (source, i)) for value, source in samples for i, item in enumerate(value)]
            return {"items": self._shape(tool, items, depth)}
        if kind != "object":
            return {}
        columns: defaultdict[str, list[Sample]] = defaultdict(list)
        for value, source in samples:
            for key, item in value.items():
                columns[key].append(Sample(item, source))
        if fields := self._fields(tool, columns, samples):
            return {
                "properties": {key: self._shape(tool, columns[key], depth) for key in fields},
                "required": [key for key in fields if len(columns[key]) == len(samples)],
                "additionalProperties": True,
            }
        cells = [Sample(item, (source, key)) for key, column in columns.items() for item, source in column]
        return {"additionalProperties": self._shape(tool, cells, depth) or True}

    def _fields(self, tool: str, columns: dict[str, list[Sample]], samples: Sequence[Sample]) -> list[str]:
        """The keys that are names of fields, and not data."""
        if tool in self._untrusted or len(columns) > MAX_FIELDS:
            return []
        usual = {key for key in columns if _USUAL.fullmatch(key) or key in re.split(r"[\W_]", tool)}
        names = [key for key in columns if _NAME.fullmatch(key) and (key in usual or key not in self._texts)]
        kinds = {_TYPES.get(type(value)) for column in columns.values() for value, _ in column}
        is_mixed = len({"number" if kind == "integer" else kind for kind in kinds} - {None}) > 1
        sources = len({source for _, source in samples})
        constant = [key for key in names if len(columns[key]) == len(samples)]
        if sources > 1:  # a key of one sample alone may be data, even beside fields
            has_recurred = [key for key in names if len({source for _, source in columns[key]}) > 1]
            if len(constant) == len(columns) or (constant and (is_mixed or usual)):
                return [key for key in names if key in usual or key in has_recurred]
            return [key for key in names if key in usual]
        return names if is_mixed or usual.intersection(names) else []


def learn_shapes(runs: Iterable[Sequence[Entry]]) -> dict[str, Schema]:
    learner = Learner()
    for entries in runs:
        learner.add_run(entries)
    return learner.shapes()


def _data(stored: Any) -> Any:
    """A stored value as the JSON data that a model is shown, with no need of its classes."""
    if isinstance(stored, list):
        return list(map(_data, stored))
    if not isinstance(stored, dict):
        return stored
    if "$" not in stored:
        return {key: _data(item) for key, item in stored.items()}
    if stored["$"] in ("dict", "OrderedDict"):
        return {key if isinstance(key, str) else f"<{key}>": _data(item) for key, item in stored["value"]}
    return _STAND_INS.get(stored["$"]) or _data(stored["value"])


def _parsed(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _texts_in(value: Any) -> Iterator[str]:
    stack = [value]
    while stack:
        if isinstance(part := stack.pop(), str):
            yield from [part] if _NAME.fullmatch(part) else ()
        elif isinstance(part, dict | list):
            stack += part.values() if isinstance(part, dict) else part
