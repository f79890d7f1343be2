"""Writes one result for a model, in fewer tokens than JSON, and in a given room with no record cut in two.

The text is JSON, but for three things. Text of several lines stands as it is, between triple quotes. Records
with the same fields name those once, as in `[each {id, price}: (1, 2.5), (2, 4), (3, 1.5)]`. And a record
with several null fields leaves them out, which `NULLS` tells the model.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from planstream.compiler.text import as_json, cut

SHORTEST_CUT = 80
FEWEST_ROWS = 3  # for which naming the fields once is shorter
FEWEST_NULLS = 2
NULLS = "Fields that are null are left out."

_Columns: TypeAlias = dict[str, "_Columns | None"]


class ValueWriter:
    """Writes JSON data. `has_left_out_nulls` says whether `NULLS` is needed."""

    def __init__(self) -> None:
        self.has_left_out_nulls = False

    def whole(self, data: Any) -> str:
        if isinstance(data, str):
            is_plain = (
                "\n" in data and '"""' not in data and data.replace("\n", "").expandtabs().isprintable()
            )
            return f'"""{data}"""' if is_plain else as_json(data)
        if not isinstance(data, list | dict):
            return as_json(data)
        opening, items, closing = self._parts(data)
        return opening + ", ".join(label + text for label, text, _ in items) + closing

    def within(self, data: Any, room: int) -> str:
        """A list loses whole items from its end, and a record shortens its longest fields."""
        if len(text := self.whole(data)) <= room:
            return text
        if not isinstance(data, list | dict):
            return cut(text, room)
        opening, items, closing = self._parts(data)
        room -= len(opening)
        if opening == "{" and len(items) * SHORTEST_CUT // 2 <= room:
            share = share_of(
                [len(text) for _, text, _ in items], room - sum(len(each[0]) + 2 for each in items)
            )
            return "{" + ", ".join(label + self.within(value, share) for label, _, value in items) + "}"
        kept: list[str] = []
        for label, text, _ in items:
            if (room := room - len(label + text) - 2) < 0:
                break
            kept.append(label + text)
        if not kept:  # even the first is too long
            label, text, value = items[0]
            opening, kept = opening[0], [label + self.within(value, max(room + len(text), SHORTEST_CUT))]
        more = [f"[cut: {len(items) - len(kept):,} more]"] * (len(kept) < len(items))
        return opening + ", ".join(kept + more) + closing

    def _parts(self, data: list[Any] | dict[str, Any]) -> tuple[str, list[tuple[str, str, Any]], str]:
        """The opening, then the label, the text and the value of each item, and the closing."""
        if isinstance(data, list):
            (opening, closing), labelled = "[]", [("", item) for item in data]
        else:
            (opening, closing), labelled = (
                "{}",
                [(f"{as_json(key)}: ", data[key]) for key in self._keys([data])],
            )
        values = [value for _, value in labelled]
        if len(values) >= FEWEST_ROWS and (columns := self._columns(values)):
            rows = [(label, self._row(value, columns), value) for label, value in labelled]
            return f"{opening}each {_heading(columns)}: ", rows, closing
        return opening, [(label, self.whole(value), value) for label, value in labelled], closing

    def _keys(self, records: Sequence[dict[str, Any]]) -> list[str]:
        filled = [key for key in records[0] if any(record[key] is not None for record in records)]
        if not filled or (len(records[0]) - len(filled)) * len(records) < FEWEST_NULLS:
            return list(records[0])
        self.has_left_out_nulls = True
        return filled

    def _columns(self, values: Sequence[Any]) -> _Columns | None:
        if not all(
            isinstance(value, dict) and value and value.keys() == values[0].keys() for value in values
        ):
            return None
        return {key: self._columns([value[key] for value in values]) for key in self._keys(values)}

    def _row(self, record: dict[str, Any], columns: _Columns) -> str:
        cells = (
            self._row(record[k], inner) if inner else self.whole(record[k]) for k, inner in columns.items()
        )
        return f"({', '.join(cells)})"


def _heading(columns: _Columns) -> str:
    names = (
        (key if key.isidentifier() else as_json(key)) + (f": {_heading(inner)}" if inner else "")
        for key, inner in columns.items()
    )
    return "{" + ", ".join(names) + "}"


def share_of(lengths: Sequence[int], room: int) -> int:
    """The room for each of the long texts, when the short ones stay whole."""
    share = room
    for rank, length in enumerate(sorted(lengths)):
        share = room // (len(lengths) - rank)
        if length > share:
            break
        room -= length
    return max(share, SHORTEST_CUT)
