"""The tools that plans may call, by the names that models write."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from planstream.compiler.shapes import Shape, shape_of_schema
from planstream.workers.tool import AnyTool, Tool

RESERVED = ("answer", "join", "keep", "attempt")


class Catalog:
    """`supplied` are tools that ask a model, such as `extract`. A user's tool of the same name wins."""

    def __init__(self, tools: Iterable[Callable[..., Any]], supplied: Iterable[AnyTool] = ()) -> None:
        if callable(tools) or isinstance(tools, str):
            raise TypeError("`tools` must be a list of tools or functions, such as tools=[search]")
        self.tools: dict[str, AnyTool] = {}
        for given in tools:
            tool = given if isinstance(given, Tool) else Tool(given)
            if tool.name in RESERVED or self.tools.setdefault(tool.name, tool) is not tool:
                taken = "a word of the plan language" if tool.name in RESERVED else "the name of two tools"
                raise ValueError(f"{tool.name!r} is {taken}. Give another with tool(function, name=...).")
            names = tool.parameters["properties"]
            if unknown := [name for name in tool.resource_arguments if name not in names]:
                raise ValueError(
                    f"tool {tool.name!r}: resource={tool.resource!r} names {unknown[0]!r}, "
                    f"which is not one of its arguments ({', '.join(names)})"
                )
        self.supplied = {tool.name: tool for tool in supplied if tool.name not in self.tools}
        self.has_writes = any(tool.effect == "write" for tool in self.tools.values())
        self.has_cluster = any(tool.policy.on_cluster for tool in self.tools.values())
        self._all = self.tools | self.supplied
        self.callables = frozenset((*self._all, *RESERVED))
        self._shapes: dict[str, Shape] = {}

    def find(self, name: str) -> AnyTool | None:
        return self._all.get(name) or self._all.get(name.removeprefix("functions."))

    def find_any_case(self, name: str) -> AnyTool | None:
        """The text dialects write `Search[x]` for a tool named `search`."""
        return self.find(name) or self._by_folded_name.get(_folded(name))

    def result_shape(self, tool: AnyTool) -> Shape:
        if tool.name not in self._shapes:
            self._shapes[tool.name] = shape_of_schema(tool.contract.returns, tool.name)
        return self._shapes[tool.name]

    @functools.cached_property
    def _by_folded_name(self) -> dict[str, AnyTool | None]:
        found: dict[str, AnyTool | None] = {}
        for name, tool in self._all.items():
            found[_folded(name)] = None if _folded(name) in found else tool
        return found


def _folded(name: str) -> str:
    return name.casefold().replace("_", "")
