"""The built-in strategies use nothing that a user's own could not."""

import ast
import importlib
from pathlib import Path

import pytest

import planstream.strategies

PUBLIC = ["", ".models", ".strategies", ".hooks", ".ag_ui", ".testing"]
FILES = sorted(Path(planstream.strategies.__file__).parent.rglob("*.py"))
each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)


def imports_in(source):
    """The module and the name of each import. A whole module has no name."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (("." * node.level + (node.module or ""), alias.name) for alias in node.names)


def is_public(module, name):
    """By identity too, since two modules may each have a class of one name."""
    exporters = (importlib.import_module(f"planstream{suffix}") for suffix in PUBLIC)
    value = getattr(importlib.import_module(module), name, None)
    return any(name in each.__all__ and getattr(each, name) is value for each in exporters)


def private_names_in(source):
    imported = [
        name or module
        for module, name in imports_in(source)
        if module.partition(".")[0] in ("planstream", "")
        and not module.startswith("planstream.strategies")
        and (module.startswith(".") or not is_public(module, name))
    ]
    return imported + [
        node.attr
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute)
        and ast.unparse(node.value) not in ("self", "super()")
        # A branch has the last two for the library's own use.
        and (
            (node.attr.startswith("_") and not node.attr.endswith("__")) or node.attr in ("workspace", "node")
        )
    ]


@each_file
def test_a_strategy_uses_only_public_names(path):
    assert private_names_in(path.read_text("utf-8")) == []


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from planstream.runs.host import host_of", "host_of"),
        ("from planstream.runs import host", "host"),
        ("import planstream.runs.host", "planstream.runs.host"),
        ("from ..runs.host import host_of", "host_of"),
        ("scope._host.driver", "_host"),
        ("self._branch.workspace", "workspace"),
    ],
)
def test_each_way_to_a_private_name_is_noticed(source, name):
    assert private_names_in(source) == [name]


@each_file
def test_a_strategy_imports_no_concurrency(path):
    imported = {module.partition(".")[0] for module, _ in imports_in(path.read_text("utf-8"))}
    assert imported & {"anyio", "asyncio", "trio", "threading", "concurrent"} == set()
