"""The catalog of tools that plans may call, and an index for searching it.

The catalog finds a tool by the name that a model wrote. The index finds the tools that bear on a text, by
BM25 over their names, descriptions and fields.
"""

from __future__ import annotations

import functools
import math
import re
import warnings
import zlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import anyio

from planstream.compiler.shapes import Shape, shape_of_schema
from planstream.scheduler.limits import Budget, Limits
from planstream.workers.contracts.contract import Schema
from planstream.workers.shape_file import with_shape
from planstream.workers.tool import AnyTool
from planstream.workers.toolsets import Tools, Toolset, opened, split

RESERVED = ("answer", "join", "keep", "attempt")


class Catalog:
    """The tools that a plan may call, looked up by name.

    `supplied` are planstream's own tools that ask a model, such as `extract`. A user's tool of the same name
    wins.
    """

    def __init__(self, given: Tools, supplied: Iterable[AnyTool] = ()) -> None:
        tools, toolsets = split(given)
        if toolsets:
            raise TypeError(
                f"{toolsets[0].name!r} must be opened first: async with server.open_tools() as tools"
            )
        self.tools: dict[str, AnyTool] = {}
        for tool in tools:
            if tool.name in RESERVED or self.tools.setdefault(tool.name, tool) is not tool:
                taken = "a word of the plan language" if tool.name in RESERVED else "the name of two tools"
                raise ValueError(f"{tool.name!r} is {taken}. Give another with tool(function, name=...).")
            names = tool.parameters["properties"]
            if unknown := [name for name in tool.resource_arguments if name not in names]:
                raise ValueError(
                    f"tool {tool.name!r}: resource={tool.resource!r} names {unknown[0]!r}, "
                    f"which is not one of its arguments ({', '.join(names)})"
                )
        self.supplied = {tool.name: tool for tool in supplied if self.tools.get(tool.name, tool) is tool}
        self.has_writes = any(tool.effect == "write" for tool in self.tools.values())
        self.has_resources = any(tool.resource for tool in self.tools.values())
        self.unmarked = [name for name, tool in self.tools.items() if tool.is_unmarked]
        self._warned: set[str] = set()  # the tools that a warning has named
        self.has_cluster = any(tool.policy.on_cluster for tool in self.tools.values())
        self.may_be_untrusted = any(tool.may_be_untrusted for tool in self.tools.values())
        # Whether a person may come to be asked about a call.
        self.may_ask = self.has_writes or any(
            t.approval or t.external or t.may_be_untrusted or t.policy.nested for t in tools
        )
        self.guests = frozenset[str]()  # the tools that `with_guests` added
        self._all = self.tools | self.supplied
        self.callables = frozenset((*self._all, *RESERVED))
        self._shapes: dict[str, Shape] = {}

    @asynccontextmanager
    async def with_toolsets(self, toolsets: Sequence[Toolset], limits: Limits) -> AsyncIterator[Catalog]:
        """This catalog and the tools of these toolsets, for as long as those are open."""
        if not toolsets:
            yield self
            return
        with anyio.move_on_after(limits.seconds) as connecting:
            async with opened(list(self.tools.values()), toolsets, RESERVED) as tools:
                connecting.deadline = math.inf
                yield self._with_tools(tools)
            return
        raise Budget(limits).exceed("seconds")

    def with_shapes(self, shapes: Mapping[str, Schema]) -> Catalog:
        """This catalog, with a learned shape for each tool that declares no result."""
        if not shapes:
            return self
        return self._with_tools([with_shape(tool, shapes) for tool in self.tools.values()])

    def only(self, names: Iterable[str]) -> Catalog:
        """Return a catalog that is limited to the named tools.

        Tools that planstream has added, such as `choose`, stay.
        """
        names = [*names, *(name for name in self.tools if name in self.supplied)]
        if unknown := [name for name in names if name not in self.tools]:
            raise ValueError(f"there is no tool {unknown[0]!r}. The tools are: {', '.join(self.tools)}")
        return self._with_tools([self.tools[name] for name in names])

    def with_tool(self, tool: AnyTool) -> Catalog:
        return self._with_tools([*self.tools.values(), tool])

    def with_guests(self, guests: Sequence[AnyTool]) -> Catalog:
        """This catalog, and those of an outsider's tools that no plan could take for one of its own."""
        taken = {_folded(form) for name in self.callables for form in (name, wire_name(name))}
        guests = [tool for tool in guests if _folded(tool.name) not in taken]
        other = self._with_tools([*self.tools.values(), *guests])
        other.guests = frozenset(tool.name for tool in guests)
        return other

    def _with_tools(self, tools: Tools) -> Catalog:
        other = Catalog(tools, self.supplied.values())
        other._warned = self._warned
        return other

    def warn_of_unmarked(self, loss: str) -> None:
        """Say, once, which tools count as writes only for want of a mark, and what that has just cost."""
        names = [name for name in self.unmarked if name not in self._warned]
        self._warned.update(names)
        with suppress(RuntimeWarning):  # where warnings are errors, this one must still not fail a call
            if names:
                warnings.warn(
                    f"these tools have no `effect`, so they count as writes, and {loss}: "
                    f"{', '.join(names[:10])}{', ...' * (len(names) > 10)}. Mark each that changes nothing "
                    'with tool(effect="read"), or for an MCP server, options={"get_*": {"effect": "read"}}.',
                    RuntimeWarning,
                    stacklevel=1,
                )

    def find(self, name: str) -> AnyTool | None:
        return self._all.get(name) or self._all.get(name.removeprefix("functions."))

    def find_any_case(self, name: str) -> AnyTool | None:
        """Find a tool whatever the case of its name.

        The text dialects write `Search[x]` for a tool named `search`.
        """
        return self.find(name) or self._by_folded_name.get(_folded(name))

    def find_native(self, name: str) -> AnyTool | None:
        return self._by_wire_name.get(name) or self.tools.get(name)

    @functools.cached_property
    def index(self) -> ToolIndex:
        return ToolIndex(self.tools.values())

    @functools.cached_property
    def _by_wire_name(self) -> dict[str, AnyTool]:
        return {wire_name(name): tool for name, tool in self.tools.items()}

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


def wire_name(name: str) -> str:
    """The name under which a tool is offered to a provider.

    Providers take up to 64 ASCII letters, digits, _ and -. A checksum keeps changed names apart.
    """
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return name if plain == name and len(name) <= 64 else f"{plain[:57]}_{zlib.crc32(name.encode()) >> 8:06x}"


def _folded(name: str) -> str:
    return name.casefold().replace("_", "")


K1, B = 1.2, 0.75  # the usual constants
NAME_WEIGHT = 3
STEM = 5  # letters, so that "convert" finds "conversion"


class ToolIndex:
    """A BM25 search index that ranks tools by how well they match a text."""

    def __init__(self, tools: Iterable[AnyTool]) -> None:
        self._tools = list(tools)
        documents = [Counter(_words(tool.name) * NAME_WEIGHT + _words(_about(tool))) for tool in self._tools]
        usual = sum(document.total() for document in documents) / max(len(documents), 1) or 1
        self._postings: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
        for i, document in enumerate(documents):
            damping = K1 * (1 - B + B * document.total() / usual)
            for word, count in document.items():
                self._postings[word].append((i, count / (count + damping)))

    def best(self, text: str, count: int) -> list[AnyTool]:
        """Return the `count` best matches. Tools that share no word with the text come last."""
        scores = [0.0] * len(self._tools)
        for word in dict.fromkeys(_words(text)):
            postings = self._postings.get(word, ())
            rarity = math.log(1 + (len(scores) - len(postings) + 0.5) / (len(postings) + 0.5))
            for i, weight in postings:
                scores[i] += rarity * weight
        return [self._tools[i] for i in sorted(range(len(scores)), key=lambda i: -scores[i])[:count]]


def _about(tool: AnyTool) -> str:
    fields = tool.parameters["properties"].items()
    notes = (f"{name} {field.get('description', '')}" for name, field in fields if isinstance(field, dict))
    return " ".join([tool.description, *notes, *tool.contract.returns.get("properties", ())])


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return [word.removesuffix("s")[:STEM] for word in re.findall(r"[^\W\d_]{2,}", spaced.casefold())]
