"""The places in a plan's text where it calls a write. They say what the plan is going to do."""

import bisect
from collections import defaultdict


class WriteSites:
    """An index of the writes in one plan, which fills as the plan arrives.

    A write is known by its tool and its telling, which `tellings.py` explains.
    """

    def __init__(self) -> None:
        self._by_tool: defaultdict[str, list[tuple[int, str, bool]]] = defaultdict(list)
        self._last_line: dict[tuple[str, bool], int] = {}
        self.tellings: set[str] = set()

    def add(self, line: int, tool: str, telling: str, *, again: bool) -> None:
        self._by_tool[tool].append((line, telling, again))
        self._last_line[tool, again] = line
        self.tellings.add(telling)

    def all(self) -> list[tuple[str, str]]:
        """The tool and the telling of each."""
        return [(tool, telling) for tool, sites in self._by_tool.items() for _, telling, _ in sites]

    def calls(self, tool: str) -> bool:
        return tool in self._by_tool

    def calls_from(self, line: int, tool: str, again: bool) -> bool:
        """Whether the tool is called on this line or a later one, with or without `again`."""
        return self._last_line.get((tool, again), 0) >= line

    def next_from(self, line: int, tool: str) -> tuple[str, bool] | None:
        """The telling of the tool's first call from this line on, and whether it has `again`."""
        sites = self._by_tool.get(tool, [])
        index = bisect.bisect_left(sites, line, key=lambda site: site[0])
        return sites[index][1:] if index < len(sites) else None
