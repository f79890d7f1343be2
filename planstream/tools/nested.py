"""Makes tools, such as nested agents, whose own calls are nodes of the same run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from planstream.compiler.catalog import Catalog
from planstream.workers.job import RunJob
from planstream.workers.options import CallOptions, Effect
from planstream.workers.policies.chain import Nested
from planstream.workers.tool import Tool


def effect_of(catalog: Catalog) -> Effect | None:
    """The mark of a tool that does nothing but call these tools."""
    if any(tool.effect == "write" and not tool.is_unmarked for tool in catalog.tools.values()):
        return "write"
    return None if catalog.unmarked else "read"


def check_effect(name: str, catalog: Catalog, effect: Effect | None) -> None:
    if effect_of(catalog) == "write" and effect != "write":
        raise ValueError(f'{name!r} has a tool that writes, so its own effect must be "write"')


def nested_tool(
    name: str,
    description: str,
    alone: Callable[..., Awaitable[Any]],
    within: RunJob,
    catalog: Catalog | None,
    *,
    has_model: bool,
    **options: Unpack[CallOptions],
) -> Tool[..., Awaitable[Any]]:
    """`alone` gives the signature and serves a direct call. `within` serves one that a plan makes.

    `catalog` is None if its tools are not known yet.
    """
    if options.get("worker") or options.get("hedge"):
        raise ValueError(f"agent {name!r} runs inside its caller's run, so it takes no worker and no hedge")

    alone.__doc__ = description
    untrusted = catalog is None or catalog.may_be_untrusted
    if untrusted and options.get("cache") is not None:
        options["untrusted"] = True  # a cached result does not say what it drew on
    acts = has_model and (catalog is None or bool(catalog.tools))
    options["worker"] = Nested(
        within, has_model=has_model, acts_on_arguments=acts, may_be_untrusted=untrusted
    )
    made: Tool[..., Awaitable[Any]] = Tool(alone, name=name, **options)
    return made
